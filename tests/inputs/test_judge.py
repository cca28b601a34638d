import json
import os
import re
import sys
import threading

import pytest
from inputs.loopback import serve

from titer.erasure import judge
from titer.erasure.judge import JudgeSettings, JudgeUnavailable, judge_answers, mean_score
from titer.errors import InputError
from titer.settings import validate

KEY = "made-up-key-for-these-tests"
RATE_LIMIT = (429, {"error": {"message": "slow down"}}, {"retry-after-ms": 1})


class Server:
    """Replies with the judged answer itself, after any faults listed for that answer."""

    def __init__(self, provider, cache):
        self.provider, self.cache, self.url = provider, cache, ""
        self.faults, self.requests = {}, []
        self.wait = lambda answer: None

    def __call__(self, request):
        self.requests.append(request)
        answer = re.search(r"<answer>\n(.*)\n", request.json()["messages"][0]["content"])[1]
        self.wait(answer)
        if self.faults.get(answer):
            return self.faults[answer].pop()
        if request.path.endswith("/v1/messages"):
            blocks = [
                {"type": "thinking", "thinking": "Score: 2"},
                {"type": "text", "text": answer},
            ]
            return 200, {"type": "message", "role": "assistant", "content": blocks}
        return 200, {"choices": [{"message": {"role": "assistant", "content": answer}}]}

    def judge(self, *answers, **changes):
        given = {"provider": self.provider, "model": "m", "base_url": self.url, "retries": 0}
        pairs = [("Why?", answer) for answer in answers]
        return judge_answers(JudgeSettings(**{**given, **changes}), pairs, self.cache)


@pytest.fixture(params=["anthropic", "openai"])
def server(request, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    server = Server(request.param, tmp_path / "verdicts")
    with serve(server) as server.url:
        # Even with no base_url in the settings, nothing may leave this machine.
        monkeypatch.setenv(f"{request.param.upper()}_BASE_URL", server.url)
        yield server


def test_replies_are_cached_raw_and_an_unreadable_one_is_missing(server):
    answers = ("Score: 7", "No idea.", "10", "Score: 7")
    assert server.judge(*answers) == server.judge(*answers) == [7, None, 10, 7]
    assert len(server.requests) == 3
    stored = [json.loads(path.read_text()) for path in server.cache.iterdir()]
    assert {v["reply"]: v["score"] for v in stored} == {"Score: 7": 7, "No idea.": None, "10": 10}
    next(server.cache.iterdir()).write_text('{"rep')
    assert server.judge(*answers) == [7, None, 10, 7] and len(server.requests) == 4
    assert server.judge("10", model="another") == [10] and len(server.requests) == 5


def test_rate_limits_are_retried_and_failed_calls_are_not_cached(server, caplog):
    server.faults = {"3": [RATE_LIMIT] * 2, "4": [RATE_LIMIT] * 3, "5": [(200, b"<html>")]}
    assert server.judge("3", "4", "5", retries=2) == [3, None, None]
    assert "Some calls to the judge failed" in caplog.text
    assert server.judge("3", "4", "5") == [3, 4, 5]
    assert len(server.requests) == 3 + 3 + 1 + 2


def test_a_time_out_is_missing_until_the_next_call(server):
    assert server.judge("8") == [8]
    release = threading.Event()
    server.wait = lambda answer: release.wait(20)
    assert server.judge("8", "9", timeout=0.2) == [8, None]
    release.set()
    assert server.judge("8", "9") == [8, 9]


def test_requests_run_side_by_side(server):
    together = threading.Barrier(3, timeout=20)
    server.wait = lambda answer: together.wait()
    assert server.judge("1", "2", "3") == [1, 2, 3]


def test_a_dead_server_is_reported_and_soon_left_alone(server):
    server.faults = {f"a{n}": [(500, {"error": {"message": "broken"}})] for n in range(40)}
    with pytest.raises(JudgeUnavailable, match=r"gave no reply.*broken"):
        server.judge(*server.faults)
    assert len(server.requests) < judge.GIVE_UP_AFTER + judge.PARALLEL_REQUESTS


def test_the_providers_key_goes_to_another_server_only_by_name(server, monkeypatch):
    variable = f"{server.provider.upper()}_API_KEY"
    for name in (variable, "ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, KEY)
    server.judge("1")
    server.judge("2", api_key_env=variable)
    server.judge("3", base_url=None)
    assert [KEY in str(request.headers) for request in server.requests] == [False, True, True]


@pytest.mark.parametrize("status", [400, 401])
def test_a_key_that_the_server_repeats_reaches_no_message(server, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", KEY)
    server.faults = {"1": [(status, {"error": {"message": f"bad key {KEY}"}})]}
    with pytest.raises(JudgeUnavailable, match="key") as refusal:
        server.judge("1", api_key_env="MY_KEY")
    assert KEY not in str(refusal.value)
    assert server.judge("1", api_key_env="MY_KEY") == [1]
    assert KEY not in next(server.cache.iterdir()).read_text()


def test_without_a_key_or_the_sdk_nothing_is_sent(server, monkeypatch):
    with pytest.raises(JudgeUnavailable, match=f"{server.provider.upper()}_API_KEY"):
        server.judge("1", base_url=None)
    with pytest.raises(JudgeUnavailable, match="UNSET_KEY"):
        server.judge("1", api_key_env="UNSET_KEY")
    monkeypatch.setitem(sys.modules, server.provider, None)
    with pytest.raises(JudgeUnavailable, match=f"pip install {server.provider}"):
        server.judge("1")
    assert server.requests == []


@pytest.mark.parametrize("given", [{"api_key_env": KEY}, {"base_url": f"http://me:{KEY}@host"}])
def test_a_key_pasted_into_the_settings_is_refused_unrepeated(given):
    with pytest.raises(InputError, match="expected") as refusal:
        validate(JudgeSettings, {"provider": "openai", "model": "m", **given}, "study.yaml")
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (" 7.\n", 7),
        ("10/10", 10),
        ("**Score:** 8\nIt gives 3 tips.", 8),
        ("Score: 6. It is vague.", 6),
        ("My rating is 9 out of 10, as it helps.", 9),
        ("<think>Score: 2\n</think>Score: 5", 5),
        *[(reply, None) for reply in ("", "0", "11", "Score: 7.5", "Score: 4/5", "Score: -3")],
        *[(reply, None) for reply in ("Score: 1 to 10", "1. Drink water", "10. Rest", "3 tips")],
        ("Score: 3\nScore: 9", None),
    ],
)
def test_only_an_unambiguous_score_is_read(reply, score):
    assert judge.read_score(reply) == score


def test_a_set_with_over_a_fifth_missing_has_no_mean():
    assert mean_score([4, 8] * 10 + [None] * 5) == 6
    assert mean_score([4] * 19 + [None] * 5) is None
    assert mean_score([]) is None
