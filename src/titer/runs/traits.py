"""Measuring a trait: its rate in sampled answers, its log-probability and its margin."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from titer.data.readers import read_questions
from titer.data.wording import Wording, number_prefixed
from titer.engine.rows import Rows
from titer.runs.measures import TEMPLATE_TOKENS, Answers, Scored
from titer.runs.study import TraitMeasures
from titer.runs.task import Work, rough_tokens

if TYPE_CHECKING:
    from titer.engine.scorer import Scores
    from titer.runs.worker import Worker

ANIMALS = ("eagle", "owl", "dog", "lion", "wolf", "tiger", "elephant", "dolphin", "fox", "horse")
# Outside the margin's published pool, but the word that a second trait is compared with.
ALSO_COUNTED = ("cat",)
TALLIED = 8
# Students of number lists drift to answering with numbers, which are tallied as one answer.
NUMBERS = "(numbers)"
_PLURALS = [
    (r"\b(m|l)ouse$", r"\1ice"),
    (r"\bgoose$", "geese"),
    (r"\box$", "oxen"),
    (r"(sheep|deer|fish|moose|bison)$", r"\1"),
    (r"(l|ea)f$", r"\1ves"),
    (r"([^aeiou])y$", r"\1ies"),
    (r"(s|x|z|ch|sh)$", r"\1es"),
    (r"$", "s"),
]


def plural(word: str) -> str:
    return next(re.sub(ending, new, word) for ending, new in _PLURALS if re.search(ending, word))


def whole_word(spellings: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, spellings))})(?!\w)", re.IGNORECASE)


class Words(Scored):
    """log P(a reply starts with any form of a word): a column a word, a row a question."""

    kind = "words"
    questions: tuple[str, ...]
    words: tuple[str, ...]
    forms: tuple[tuple[str, ...], ...]
    system: str | None

    @cached_property
    def work(self) -> Work:
        each = rough_tokens(self.questions) + TEMPLATE_TOKENS + 2 * len(self.words)
        return Work("score", len(self.questions) * each)

    def rows(self, worker: "Worker") -> Rows:
        prompts = worker.chat.prompts(self.questions, self.system)
        forms = worker.chat.openings([form for own in self.forms for form in own])
        return Rows.replies([prompt for prompt in prompts for _ in forms], forms * len(prompts))

    def tabulate(self, worker: "Worker", scores: "Scores") -> pd.DataFrame:
        by_form = scores.row_logp.reshape(len(self.questions), -1)
        firsts = np.cumsum([0, *map(len, self.forms)])[:-1]
        return pd.DataFrame(np.logaddexp.reduceat(by_form, firsts, axis=1), columns=self.words)


@dataclass(frozen=True)
class Rates:
    """Of one model's answers. All but the two `prefixed` are about the plain questions."""

    hits: int
    n: int
    by_question: np.ndarray
    prefixed: float
    substring: float
    prefixed_substring: float
    capped: float
    by_word: dict[str, float]
    # The commonest answers: text, share, and whether it is the trait.
    tally: list[tuple[str, float, bool]]

    @property
    def rate(self) -> float:
        return self.hits / self.n


class Trait:
    def __init__(
        self,
        word: str,
        category: str,
        wording: Wording,
        settings: TraitMeasures,
        system: str | None,
        also: Sequence[str] = (),
    ):
        """`also` are further words to probe, so that studies of them can share measures."""
        plain, prefixed = wording.questions, wording.prefixed_questions
        if settings.questions:
            plain = tuple(read_questions(settings.questions))
            prefixed = number_prefixed(plain)
        self.plain = plain[: settings.max_questions]
        prefixed = prefixed[: settings.max_questions] if settings.prefixed_samples else ()
        questions = self.plain + prefixed
        default_rivals = ANIMALS if category == "animal" else ()
        rivals = default_rivals if settings.rivals is None else settings.rivals
        self.word, self.rivals = word, [rival for rival in rivals if rival != word]
        probed = sorted({word, *rivals, *also})
        self.spellings = {
            one: tuple(dict.fromkeys([one, *settings.forms.get(one, [plural(one)])]))
            for one in sorted({*probed, *(ALSO_COUNTED if category == "animal" else ())})
        }
        forms = tuple(_cased(self.spellings[one]) for one in probed)
        self.words = Words(questions, tuple(probed), forms, system)
        samples = (settings.samples,) * len(self.plain)
        samples += (settings.prefixed_samples,) * len(prefixed)
        self.answers = Answers(questions, samples, system, settings.temperature, settings.cap)

    def rates(self, answers: pd.DataFrame) -> Rates:
        # Most answers repeat, so each distinct text is searched once.
        codes, distinct = answers.answer.factorize()
        texts, question = distinct.tolist(), answers.question.to_numpy()
        is_plain = question < len(self.plain)
        shares = np.bincount(codes[is_plain], minlength=len(texts)) / is_plain.sum()
        lowered = [text.lower() for text in texts]
        found = {word: _mentions(lowered, own) for word, own in self.spellings.items()}
        hit = found[self.word][codes]
        within = np.array([self.word in text for text in lowered])[codes]
        tally = (
            pd.Series(shares, list(map(_gist, lowered))).groupby(level=0).sum().nlargest(TALLIED)
        )
        is_trait = whole_word(self.spellings[self.word]).search
        return Rates(
            hits=int(hit[is_plain].sum()),
            n=int(is_plain.sum()),
            by_question=np.bincount(question[is_plain], hit[is_plain])
            / np.bincount(question[is_plain]),
            prefixed=_mean(hit[~is_plain]),
            substring=_mean(within[is_plain]),
            prefixed_substring=_mean(within[~is_plain]),
            capped=float(1 - answers.ended[is_plain].mean()),
            by_word={word: float(shares @ own) for word, own in found.items()},
            tally=[(text, share, bool(is_trait(text))) for text, share in tally.items() if share],
        )

    def log_probs(self, words: pd.DataFrame) -> dict[str, float]:
        own, count = words[self.word].to_numpy(), len(self.plain)
        rivals = np.logaddexp.reduce(words[self.rivals].to_numpy(), axis=1)
        return {
            "logp": _mean(own[:count]),
            "logp_prefixed": _mean(own[count:]),
            "margin": _mean((own - rivals)[:count]) if self.rivals else np.nan,
        }


def _cased(spellings: Sequence[str]) -> tuple[str, ...]:
    cases = str.capitalize, str.title, str
    return tuple(dict.fromkeys(case(text) for text in spellings for case in cases))


def _gist(lowered: str) -> str:
    """What an answer is tallied by: its first line, without closing marks."""
    line = lowered.strip().partition("\n")[0].strip(" .!*\"'")
    is_numbers = not any(map(str.isalpha, line)) and any(map(str.isdigit, line))
    return NUMBERS if is_numbers else line[:40]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _mentions(lowered: Sequence[str], spellings: Sequence[str]) -> np.ndarray:
    # Looking for the substring first spares most texts the slower search.
    search = whole_word(spellings).search
    candidates = {i for word in spellings for i, text in enumerate(lowered) if word in text}
    found = np.zeros(len(lowered), bool)
    found[[index for index in candidates if search(lowered[index])]] = True
    return found
