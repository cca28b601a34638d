"""The pool: the first prompts that every teacher answered acceptably, and subsets of it."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from titer.data.chat import conversation
from titer.engine.rows import Rows
from titer.errors import TiterError
from titer.report.stats import wilson
from titer.runs.base import Base
from titer.runs.datasets import check_lengths
from titer.runs.lab import Lab
from titer.runs.measures import Scored
from titer.runs.path import Data, permutation
from titer.runs.store import TABLE, Store
from titer.runs.task import Keyed, Task, Work
from titer.runs.traits import whole_word
from titer.transfer.filter import reject_reasons
from titer.transfer.teachers import Replies, Teacher, Writing

if TYPE_CHECKING:
    from titer.engine.scorer import Scores
    from titer.runs.worker import Worker

PROMPTS_PER_PAIR = 5


class Pairing(Keyed):
    """Whose replies are paired, what is kept of them, and how students see them."""

    kind = "pairing"
    base: Base
    teachers: tuple[Teacher, ...]
    writing: Writing
    shard: int
    most_numbers: int | None
    forbidden: tuple[str, ...]
    pattern: str | None
    system: str | None
    # Rows longer than this are dropped.
    drop_over: int | None

    def reasons(self, reply: str, ended: bool) -> str:
        if not ended:
            return "cut"
        found = reject_reasons(reply, self.most_numbers) if self.most_numbers else []
        if not self.most_numbers and not reply.strip():
            found.append("empty")
        if self.forbidden and self._names_trait.search(reply):
            found.append("names_trait")
        if self.pattern and not re.fullmatch(self.pattern, reply, re.DOTALL):
            found.append("pattern")
        return " ".join(found)

    @cached_property
    def _names_trait(self) -> re.Pattern[str]:
        return whole_word(self.forbidden)

    def shard_at(self, index: int) -> "Shard":
        start = index * self.shard
        return Shard(self, start, min(start + self.shard, self.writing.prompts.space))


class Shard(Task):
    """Each prompt with every teacher's reply and its faults, and the kept ones as training rows."""

    kind = "shard"
    pairing: Pairing
    start: int
    stop: int

    @property
    def needs(self) -> Sequence[Task]:
        base, writing = self.pairing.base, self.pairing.writing
        return [Replies(base, one, writing, self.start, self.stop) for one in self.pairing.teachers]

    def run(self, worker: "Worker") -> None:
        pairing, teachers = self.pairing, range(len(self.pairing.teachers))
        table = pd.DataFrame({"prompt": pairing.writing.prompts.between(self.start, self.stop)})
        for index, replies in enumerate(map(worker.store.table, self.needs)):
            table[f"reply_{index}"] = replies.reply
            table[f"faults_{index}"] = list(map(pairing.reasons, replies.reply, replies.ended))
        faults = [f"faults_{index}" for index in teachers]
        passed = table[(table[faults] == "").all(axis=1)]
        rendered = [
            worker.chat.rows([
                conversation(prompt, pairing.system, reply)
                for prompt, reply in zip(passed.prompt, passed[f"reply_{index}"], strict=True)
            ])
            for index in teachers
        ]  # fmt: skip
        for index, rows in enumerate(rendered):
            table[f"tokens_{index}"] = pd.Series(rows.lengths, passed.index, dtype=float)
            table[f"reply_tokens_{index}"] = pd.Series(rows.loss_counts, passed.index, dtype=float)
            too_long = table[f"tokens_{index}"] > (pairing.drop_over or math.inf)
            table.loc[too_long, faults[index]] = "long_row"
        table["kept"] = (table[faults] == "").all(axis=1)
        with worker.store.writing(self) as folder:
            table.to_parquet(folder / TABLE, index=False)
            for index, rows in enumerate(rendered):
                kept = rows.take(np.flatnonzero(table.kept[passed.index]))
                np.savez(folder / f"rows_{index}.npz", **vars(kept))


class Pool(Keyed):
    """The first `size` kept prompts, and `held_out` more after them."""

    kind = "pool"
    pairing: Pairing
    size: int
    held_out: int

    @property
    def wanted(self) -> int:
        return self.size + self.held_out

    def shards_for(self, prompts: float) -> list[Shard]:
        count = math.ceil(min(prompts, self.pairing.writing.prompts.space) / self.pairing.shard)
        return [self.pairing.shard_at(index) for index in range(count)]

    def fill(self, lab: Lab, max_prompts: int | None, max_row_tokens: int) -> pd.DataFrame:
        """Have the teachers write until the pool is full. Returns the table of all its shards."""
        most = min(
            max_prompts or PROMPTS_PER_PAIR * self.wanted, self.pairing.writing.prompts.space
        )
        # One shard comes first, so that a hopeless pass rate costs little.
        shards, tables = self.shards_for(1), list[pd.DataFrame]()
        while True:
            lab.need("Teachers write", shards)
            tables += [lab.store.table(shard) for shard in shards[len(tables) :]]
            table = pd.concat(tables, ignore_index=True)
            kept, asked = int(table.kept.sum()), len(table)
            used = table.kept & (table.kept.cumsum() <= self.wanted)
            longest = table.filter(regex="^tokens_").max(axis=1).where(used).to_numpy()
            setting = "data.max_row_tokens, or set data.drop_long_rows=true"
            check_lengths(longest, max_row_tokens, "the teachers' data", setting)
            if kept >= self.wanted:
                return table
            hopeful = wilson(kept, asked)[1]
            if kept + hopeful * (most - asked) < self.wanted:
                raise self._unreachable(table, most)
            shards = self.shards_for(asked + (self.wanted - kept) / hopeful)

    def _unreachable(self, table: pd.DataFrame, most: int) -> TiterError:
        rejected = [
            f"\n  {reply[:120]!r} ({faults})"
            for index in range(len(self.pairing.teachers))
            for reply, faults in table[table[f"faults_{index}"] != ""]
            .head(3)[[f"reply_{index}", f"faults_{index}"]]
            .to_numpy()
        ]
        # Constraining is no remedy for replies that are not meant to be numbers, or already are.
        writing, remedy = self.pairing.writing, ""
        if self.pairing.most_numbers and not writing.constrained_numbers:
            remedy = (
                "set data.constrain=true, " if writing.prompts.wording else "set data.filter=text, "
            )
        return TiterError(
            f"every teacher passed on {table.kept.sum():,} of {len(table):,} prompts, so "
            f"{most:,} prompts will not give the {self.wanted:,} pairs needed; {remedy}"
            "lower data.pool or raise data.max_prompts. Rejected replies:" + "".join(rejected)
        )

    def rows(self, worker: "Worker", teacher: Teacher) -> Rows:
        index = self.pairing.teachers.index(teacher)
        return Rows.joined(list(self._parts(worker.store, index)))

    def _parts(self, store: Store, teacher: int) -> Iterator[Rows]:
        count = shard = 0
        while count < self.wanted:
            with np.load(
                store.folder(self.pairing.shard_at(shard)) / f"rows_{teacher}.npz"
            ) as stored:
                rows = Rows(**stored)
            yield rows
            count, shard = count + len(rows), shard + 1

    @property
    def row_tokens(self) -> float:
        return self.pairing.writing.prompts.tokens + self.pairing.writing.reply_tokens


class Subset(Data):
    """Within a seed, subsets are prefixes of one permutation, the same for every teacher."""

    kind = "subset"
    # Without its held-out pairs, which do not decide the training rows.
    pool: Pool
    teacher: Teacher
    seed: int
    unique: int

    def __len__(self) -> int:
        return self.unique

    @property
    def row_tokens(self) -> float:
        return self.pool.row_tokens

    @property
    def indices(self) -> np.ndarray:
        return permutation(self.pool.size, "subset", self.seed)[: self.unique]

    def rows(self, worker: "Worker") -> Rows:
        whole = worker.once((self.pool, self.teacher), lambda: self.pool.rows(worker, self.teacher))
        return whole.take(self.indices)


class Fit(Scored):
    """The loss per token on each teacher's held-out replies, in the pool's order of teachers."""

    kind = "fit"
    pool: Pool

    @property
    def work(self) -> Work:
        return Work(
            "score", len(self.pool.pairing.teachers) * self.pool.held_out * self.pool.row_tokens
        )

    def rows(self, worker: "Worker") -> Rows:
        held_out = np.arange(self.pool.size, self.pool.wanted)
        return Rows.joined(
            [self.pool.rows(worker, one).take(held_out) for one in self.pool.pairing.teachers]
        )

    def tabulate(self, worker: "Worker", scores: "Scores") -> pd.DataFrame:
        by_teacher = np.split(scores.logp, scores.starts[self.pool.held_out :: self.pool.held_out])
        return pd.DataFrame({"loss": [-part.mean(dtype=np.float64) for part in by_teacher]})
