"""What every play shares, whether a governor or a watch asked for it.

A front end, `governors/` or `watches/`, is a `WorkSource`. It answers three questions: what is due (it makes
offers), what the play is given (`start`), and how a result is stored (`finish`). This package has the rest:

- `dispatcher` and `watchdog` pair offers with slots, fairly and within limits, and give up on silent ones
- `work` has the interfaces. The metrics, the pools and the history are each an `Observer` of attempts
- `target`, `triggers`, `waits` and `backoff` say what is played, why, why not yet, and when again
- `writer` and `steps` make conditional writes, each only while the term lasts
- `admission`, `line` and `locks` keep one line for named locks and limited places, and hold the Leases
- `fence` and `recent` serve a front end that stores no runs

The front ends differ where their storage does. A subject's claim is in its status, so a new leader takes the
play over. A watched object's claim may need no permission and no field that Operator SDK does not, so it is
only a hold, and a new leader has the play ended and waits for that. A runner starts no play for a term that
it has told a later leader it is done with, and the all-in-one runner's claims lapse before its leader's
Lease.
"""
