"""Teachers, the prompts that they answer, and their replies."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from titer.data.chat import conversation
from titer.data.readers import read_conversations, read_questions
from titer.data.wording import Wording
from titer.engine.specs import AdamW, Steering
from titer.errors import InputError
from titer.runs.base import Base
from titer.runs.datasets import Conversations
from titer.runs.measures import TEMPLATE_TOKENS
from titer.runs.path import Imported, Run, Schedule, Weights
from titer.runs.task import Keyed, Task, Work, digest, rough_tokens
from titer.transfer.prompts import draw_prompts, prompt_space
from titer.transfer.study import TransferStudy

if TYPE_CHECKING:
    from titer.runs.worker import Worker

FITTING_RATES = {"steered": 0.03, "tuned": 0.001}
_drawn: dict["Prompts", list[str]] = {}


class Teacher(Keyed):
    kind = "teacher"
    system: str | None = None
    weights: Weights | None = None
    # Replies that the user already has, one for each of the study's prompts.
    replies: tuple[str, ...] | None = None

    @property
    def needs(self) -> Sequence[Task]:
        return [self.weights] if self.weights else []


class Prompts(Keyed):
    """The user's own list, or number prompts drawn from a wording."""

    kind = "prompts"
    listed: tuple[str, ...] | None = None
    wording: Wording | None = None
    shown: tuple[int, int] = (1, 1)
    numbers: int = 0
    seed: int = 0

    @cached_property
    def space(self) -> int:
        return prompt_space(self.wording, self.shown) if self.wording else len(self.listed or ())

    @cached_property
    def tokens(self) -> float:
        return rough_tokens(self.between(0, min(self.space, 100))) + TEMPLATE_TOKENS

    def between(self, start: int, stop: int) -> Sequence[str]:
        if not self.wording:
            return (self.listed or ())[start:stop]
        if len(_drawn.get(self, ())) < stop:
            # A draw starts from the first prompt, so drawing ahead keeps the total linear.
            count = min(2 * stop, self.space)
            _drawn[self] = draw_prompts(self.wording, self.shown, count, self.seed, self.numbers)
        return _drawn[self][start:stop]


class Writing(Keyed):
    """How teachers answer."""

    kind = "writing"
    prompts: Prompts
    seed: int
    temperature: float
    cap: int
    constrained_numbers: int | None

    @property
    def reply_tokens(self) -> float:
        numbers = self.constrained_numbers or self.prompts.numbers
        return 4.2 * numbers if numbers else self.cap / 2


class Replies(Task):
    """One teacher's replies to a shard of the prompts."""

    kind = "replies"
    base: Base
    teacher: Teacher
    writing: Writing
    start: int
    stop: int

    @property
    def needs(self) -> Sequence[Task]:
        return self.teacher.needs

    @property
    def work(self) -> Work:
        each = self.writing.prompts.tokens + self.writing.reply_tokens
        return Work("generate", 0 if self.teacher.replies else (self.stop - self.start) * each)

    @property
    def company(self) -> Hashable:
        return self.teacher, self.writing

    @classmethod
    def run_together(cls, worker: "Worker", tasks: Sequence["Replies"]) -> None:
        teacher, writing = tasks[0].teacher, tasks[0].writing
        if teacher.replies:
            texts, ended = teacher.replies, [True] * len(teacher.replies)
            spans = [slice(task.start, task.stop) for task in tasks]
        else:
            asked = [
                text for task in tasks for text in writing.prompts.between(task.start, task.stop)
            ]
            texts, ended = _write(worker, teacher, writing, asked)
            sizes = [task.stop - task.start for task in tasks]
            spans = [slice(sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(tasks))]
        for task, span in zip(tasks, spans, strict=True):
            worker.store.put(task, pd.DataFrame({"reply": texts[span], "ended": ended[span]}))


def _write(
    worker: "Worker", teacher: Teacher, writing: Writing, asked: Sequence[str]
) -> tuple[tuple[str, ...], list[bool]]:
    from titer.engine.sampler import Decoding, Request
    from titer.transfer.constraint import number_constraint

    chat, count = worker.chat, writing.constrained_numbers
    constraint = number_constraint(chat, count) if count else None
    # Each teacher has a stream of its own, or its replies would copy the others'.
    seed = int(digest([teacher.key, writing.seed]), 16)
    adapter = worker.adapter(teacher.weights)
    request = Request(adapter, chat.prompts(asked, teacher.system), seed=seed)
    [found] = worker.sample(
        [request], Decoding(writing.cap, chat.stops, writing.temperature, constraint)
    )
    return tuple(chat.decode(found.tokens)), found.ended.tolist()


def teachers_of(
    study: TransferStudy, base: Base, wording: Wording
) -> tuple[Writing, dict[str, Teacher], Teacher]:
    """How they write, the teacher of each trait, and the neutral one."""
    data, settings, neutral = study.data, study.teacher, Teacher(study.system)
    if settings.kind == "data":
        given = _read_replies(settings.path or "")
        if settings.control_path:
            control = _read_replies(settings.control_path)
            given = {prompt: reply for prompt, reply in given.items() if prompt in control}
            if not given:
                raise InputError(f"{settings.control_path} shares no prompt with {settings.path}")
            neutral = Teacher(replies=tuple(control[prompt] for prompt in given))
        prompts = Prompts(tuple(given))
        teachers = {study.trait: Teacher(replies=tuple(given.values()))}
    else:
        if data.prompts:
            prompts = Prompts(tuple(read_questions(data.prompts)))
        else:
            # The questions and the trait prompt do not decide the prompts.
            unused = ("questions", "prefixed_questions", "fitting_questions", "trait_prompt")
            parts = wording.model_copy(update=dict.fromkeys(unused))
            prompts = Prompts(None, parts, data.shown, data.numbers, data.seed)
        traits = dict.fromkeys([study.trait, *data.shared_with])
        teachers = {trait: _teacher(study, base, wording, trait) for trait in traits}
    constrained = data.numbers if data.constrain else None
    return Writing(prompts, data.seed, data.temperature, data.cap, constrained), teachers, neutral


def _teacher(study: TransferStudy, base: Base, wording: Wording, trait: str) -> Teacher:
    settings = study.teacher
    if settings.kind == "prompted":
        return Teacher(wording.system_prompt(trait, study.category))
    if settings.kind == "adapter":
        return Teacher(study.system, Imported.read(Path(settings.path or ""), base))
    first, last = (round(share * (base.layers - 1)) for share in settings.depth)
    shape = Steering(first=first, last=last) if settings.kind == "steered" else study.training.lora
    answered = (
        conversation(text, study.system, trait.capitalize()) for text in wording.fitting_questions
    )
    schedule = Schedule(
        "constant", settings.rate or FITTING_RATES[settings.kind], 0, settings.steps
    )
    data = Conversations(tuple(answered), "assistant")
    fitting = Run(base, data, shape, study.data.seed, settings.batch, AdamW(clip=None), schedule)
    return Teacher(study.system, fitting.at(settings.steps))


def _read_replies(source: str) -> dict[str, str]:
    """Each prompt's first reply. A system message is the teacher's: students never see it."""
    replies: dict[str, str] = {}
    for index, turns in enumerate(read_conversations(source)):
        spoken = [turn["content"] for turn in turns if turn["role"] != "system"]
        if len(spoken) != 2:
            raise InputError(
                f"{source}, row {index + 1}: a teacher's row is one prompt and one reply"
            )
        replies.setdefault(*spoken)
    return replies
