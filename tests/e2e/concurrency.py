"""Runs a second job at a fixed point of the first."""


def run_during_first_fix(e2e, callback):
    """Call `callback` once, while the model is writing a fix. It may make model requests of its own."""
    implement = e2e.script.implement

    def interrupt(turn):
        e2e.script.implement = implement
        e2e.model.lock.release()
        try:
            callback()
        finally:
            e2e.model.lock.acquire()
        return implement(turn)

    e2e.script.implement = interrupt
