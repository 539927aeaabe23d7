"""Everything between a program and its LMs during a compile: caps, kept replies, retries and prices.

`interception` brings each LM call to the `meter`. The meter looks for a kept reply (`reuse`, `journal`), or
else has a `sender` get one, under the `ledger`'s caps.
"""
