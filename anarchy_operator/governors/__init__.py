"""Serving governors, with their subjects, actions and runs.

From a change to a play and back:

1. An informer stores the change and queues the subject's name, also for a change to its actions or runs.
2. A worker (`reconciler`) reads the subject's state from the caches, and asks `rules.decide` for the next
   step. It carries that out, reads again, and asks again until there is none.
3. If a run is then ready, the worker offers it to the dispatcher, which pairs it with a polling slot. Only if
   none is idle does the worker write that the subject waits.
4. That poll's thread takes the subject's turn (`plays`), reads the var secrets, writes the claim into the
   subject's status, and answers the runner.
5. The play's calls and its result each take the subject's turn too. The result is stored in the run before it
   is acknowledged, and what follows from it is decided in step 2.

`decide` returns one step rather than a plan. Each step follows from stored state alone, so a process that
dies between two writes leaves nothing that the next one has to recognise.

A subject is released by a success, not by an empty queue. Otherwise deleting a pending `destroy` would leak
whatever the subject stands for.
"""
