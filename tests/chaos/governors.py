"""The governors under test: one lifecycle, with and without limits."""

from tests.chaos.journal import note

PROVISIONS_AT_ONCE = 3
PLAYS_AT_ONCE = 2
PLAIN, LIMITED, CAPPED = NAMES = ("plain", "limited", "capped")


def governors(journal):
    specs = {name: _lifecycle(journal) for name in NAMES}
    specs[LIMITED]["actions"]["provision"]["maxConcurrent"] = PROVISIONS_AT_ONCE
    specs[LIMITED]["actions"]["destroy"]["locks"] = [{"name": "account", "keyVar": "account"}]
    specs[CAPPED]["capacity"] = {"maxConcurrentRuns": PLAYS_AT_ONCE}
    return specs


def _lifecycle(journal):
    handler, done = journal.handler, note(0.1, last=True)
    started = {"skip_update_processing": True, "spec": {"vars": {"current_state": "started"}}}
    return {
        "subjectEventHandlers": {
            "create": handler(note(), _schedule("provision"), done),
            "update": handler(done),
            "delete": handler(note(), _schedule("destroy"), done),
        },
        "actions": {
            "provision": handler(
                note("{{ work }}", last=True),
                finishOnSuccessfulRun=False,
                callbackHandlers={
                    "progress": handler(done),
                    "complete": handler(
                        note(), {"anarchy_subject_update": started}, {"anarchy_finish_action": {}}, done
                    ),
                },
            ),
            "destroy": handler(note(1, last=True)),
        },
        # Cleanup runs under the faults too, and a pruned run must not be created again.
        "removeSuccessfulRuns": {"after": "10s"},
    }


def _schedule(action):
    return {"anarchy_schedule_action": {"action": action, "vars": {"asked_by": "{{ anarchy_run.name }}"}}}
