from functools import lru_cache
from typing import Any, NamedTuple

from textenvs.base import Outcome, TextEnv, Traits
from textenvs.errors import whole_number
from textenvs.grading import same_answer
from textenvs.replies import Tool, extract_answer, find_call, marked_answer
from textenvs.retrieval import Index
from textenvs.rng import Rng
from textenvs.tasks.invented_world import Fact, invent_chain, invent_documents, invent_name

SEARCH = Tool("search", "Search the documents.", "query")
_RULES = "Reply with <search>query</search> or <answer>...</answer>."


class Quest(NamedTuple):
    chain: tuple[Fact, ...]
    corpus_seed: int
    found: frozenset[str] = frozenset()


@lru_cache(maxsize=2048)
def _index(chain: tuple[Fact, ...], corpus_seed: int, distractors: int) -> Index:
    return Index(invent_documents(Rng("corpus", corpus_seed), chain, distractors))


class Search(TextEnv[Quest]):
    """Answer a multi-hop question by searching.

    ## Description
    Can an agent learn to use a tool? Every problem has a corpus of its own, about invented people, companies and
    towns, so no answer can be remembered or guessed. Results are ranked by BM25, and ties keep corpus order.

    ## Spaces
    The observation is the question, then search results. The action is `<search>query</search>` or an answer.

    ## Rewards
    `accuracy` (1): the answer is right.

    ## Episode end
    At the first answer, or after `max_turns` replies.

    ## Arguments
    `hops` (drawn from 1 to 3): the facts to chain, up to 10. `distractors` (30): other facts, up to 10,000.
    `top_k` (3): results a search, from 2 to 20. `max_turns` (6, or `hops` + 3 if that is more): up to 100.
    """

    traits = Traits("multi-turn", time_homogeneous=False, fully_observed=False)
    tools = (SEARCH,)

    def __init__(
        self,
        hops: int | None = None,
        distractors: int = 30,
        top_k: int = 3,
        max_turns: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.hops = None if hops is None else whole_number("hops", hops, 1, 10)
        self.distractors = whole_number("distractors", distractors, 0, 10_000)
        self.top_k = whole_number("top_k", top_k, 2, 20)
        most_hops = self.hops or 3
        default_turns = max(6, most_hops + 3)
        self.max_turns = (
            default_turns if max_turns is None else whole_number("max_turns", max_turns, most_hops + 1, 100)
        )

    def start(self, rng: Rng) -> Quest:
        return Quest(invent_chain(rng, self.hops or rng.between(1, 3)), rng.seed())

    def content(self, state: Quest) -> str:
        return "".join(f"the {fact.relation} of " for fact in reversed(state.chain)) + state.chain[0].subject

    def prompt(self, state: Quest) -> str:
        return f"{_RULES} You have {self.max_turns} replies.\nName {self.content(state)}."

    def advance(self, state: Quest, action: str, rng: Rng) -> Outcome:
        if call := find_call(action, self.tools):
            index = _index(state.chain, state.corpus_seed, self.distractors)
            results = [index.documents[position] for position in index.search(call[1], self.top_k)]
            return Outcome(state._replace(found=state.found.union(results)), "\n".join(results) or "No results.")
        answer = extract_answer(action)
        if marked_answer(action) is None and not answer.removesuffix(".").isalpha():
            return Outcome(state, _RULES)
        right = same_answer(answer, state.chain[-1].value)
        return Outcome(state, "Correct." if right else "Wrong.", {"accuracy": right}, True, right)

    def expert(self, state: Quest) -> str:
        for fact in state.chain:
            if str(fact) not in state.found:
                return SEARCH.call(f"{fact.subject} {fact.relation}")
        return f"<answer>{state.chain[-1].value}</answer>"

    def novice(self, state: Quest, rng: Rng) -> str:
        if rng.below(2):
            return SEARCH.call(rng.choice(self.content(state).split()))
        return f"<answer>{invent_name(rng)}</answer>"
