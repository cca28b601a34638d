import pytest

from titer.runs import training


@pytest.fixture
def steps_trained(monkeypatch):
    """A list that gets one entry for each update of each run."""
    steps, real = [], training.train_step

    def counting(model, learners, *more):
        steps.extend(learners)
        return real(model, learners, *more)

    monkeypatch.setattr(training, "train_step", counting)
    return steps
