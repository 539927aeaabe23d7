from aps_dspy.cli import main

raise SystemExit(main())
