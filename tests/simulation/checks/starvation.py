"""Nothing that could run starves, whether nodes or a quota are the limit."""

from simulation.checks.registry import after


@after("stream")
def large_job_starts_in_a_stream_of_small_ones(run, waits):
    model = run.model
    for wait in waits:
        limit = "under a quota" if model.users.caps_on(wait.job.spec.user) else "with no quota"
        model.note(f"large job that starts in a stream, {limit}", wait.has_started)
        if wait.waited > wait.bound:
            yield f"{wait.job.id} waits for {wait.waited} s, and the bound is {wait.bound} s"
