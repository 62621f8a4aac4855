"""A tokenizer fitted to a task's text: one token for each fixed phrase, and one for each digit of a random number."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import Any

from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

UNKNOWN, REPLY, END = "<|unknown|>", "<|reply|>", "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{{ {'user': 'REPLY', 'assistant': eos_token}.get(message.role, '\\n') }}{% endfor %}"
)
_ASCII = [chr(code) for code in range(32, 127)]
_WORD = re.compile(r"</?\w+>|\d+|[^\W\d]+|.", re.DOTALL)
_FIXED_SHARE, _PHRASE_SHARE, _WORD_SHARE = 0.25, 0.05, 0.02  # of episodes that hold it
_MOST_WHOLE_NUMBERS = 64
_MOST_PIECES = 4_000


def _in_share_of(episodes: Sequence[Iterable[str]], share: float) -> set[str]:
    counts = Counter(piece for episode in episodes for piece in set(episode))
    return {piece for piece, count in counts.items() if count >= share * len(episodes)}


def _pieces(episodes: Sequence[Sequence[str]]) -> tuple[list[str], bool]:
    texts = [[_WORD.findall(text) for text in episode] for episode in episodes]
    words = [[word for text in episode for word in text] for episode in texts]
    fixed = _in_share_of(words, _FIXED_SHARE)
    # A number that only some episodes hold is a value, however common.
    fixed -= {word for word in fixed if word.isdigit()} - _in_share_of(words, 1.0)
    runs = [
        [tuple(run) for text in episode for _, run in groupby(text, lambda word: word in fixed or object())]
        for episode in texts
    ]
    phrases = _in_share_of([["".join(run) for run in episode if len(run) > 1] for episode in runs], _PHRASE_SHARE)
    loose = [[word for run in episode if "".join(run) not in phrases for word in run] for episode in runs]
    common = _in_share_of(loose, _WORD_SHARE)
    if len({word for episode in loose for word in episode if word.isdigit()}) > _MOST_WHOLE_NUMBERS:
        common = {word for word in common if not word.isdigit()}
    letters = Counter(letter for episode in loose for word in episode if word not in common for letter in word)
    pieces = dict.fromkeys([*sorted(phrases), *sorted(common), *(letter for letter, _ in letters.most_common())])
    valid = [piece for piece in pieces if not re.search("[\ud800-\udfff]", piece)]
    return valid[:_MOST_PIECES], not all(map(str.isdigit, letters))


def fit_tokenizer(observations: Sequence[Sequence[str]], replies: Sequence[Sequence[str]]) -> Any:
    """Fit to each episode's observations and replies.

    A task that spells out rare words gets a token for every byte, so no text is lost. One that only ever uses a few
    words gets none, since exploration would be spent on them.
    """
    pieces, spells_words = _pieces([[*seen, *said] for seen, said in zip(observations, replies, strict=True)])
    byte_names = [f"<0x{byte:02X}>" for byte in range(256) if spells_words and chr(byte) not in _ASCII]
    # With equal scores, Unigram picks the fewest pieces. Text that spells a name must come out as its characters.
    scores = dict.fromkeys([UNKNOWN, REPLY, END, *byte_names], -1e6)
    scores |= dict.fromkeys([*pieces, *_ASCII * spells_words], -1.0)
    backend = Tokenizer(models.Unigram(list(scores.items()), unk_id=0, byte_fallback=spells_words))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens([REPLY, END])

    # A token marks the start of a reply only if an observation's last token could be taken for part of one.
    said = {token for text in set(chain(*replies)) for token in _encode(backend, text)}
    endings = {token for text in set(chain(*observations)) for token in _encode(backend, text)[-1:] or said}
    template = _TEMPLATE.replace("REPLY", REPLY if spells_words or said & endings else "")
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=END, pad_token=END, chat_template=template)


def _encode(backend: Tokenizer, text: str) -> list[int]:
    return backend.encode(text.encode("utf-8", "replace").decode()).ids
