"""Everything between a program and its LM during a compile: the caps, the journal, retries and prices."""
