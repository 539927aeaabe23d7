"""Everything between a program and its LMs: caps, kept replies, retries and bills.

`interception` sees every LM call. During a compile it goes to the `meter`, which looks for a kept reply
(`reuse`, `journal`), or else has a `sender` get one. The sender holds the call's `worst_case` under the
`ledger`'s caps until its real bill is known (`billing`, `prices`). A served program's calls go to `serving`,
which only counts and checks them. Both tell failures apart by `faults`.
"""
