"""A learned reward: any `transformers` sequence classifier, scoring whole conversations."""

from collections.abc import Sequence

import torch

from textenvs.episodes import Episode
from textenvs.errors import InputError
from textenvs.policies import messages_of
from textenvs.reward_models import load_classifier

_TOKENS_AT_ONCE = 8_192


class RewardModel:
    """The score is the one logit, or with two labels the second's log-odds."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._tokenizer, self._model = load_classifier(name, dtype)
        if self._model.config.num_labels > 2:
            raise InputError(f"reward_model={name!r} must have one or two labels, not {self._model.config.num_labels}.")
        self._model.to(device).eval()
        self._tokenizer.truncation_side = "left"  # the last reply matters most
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        if self._model.config.pad_token_id is None:
            self._model.config.pad_token_id = self._tokenizer.pad_token_id
        self._longest = min(self._tokenizer.model_max_length, self._model.config.max_position_embeddings)

    def _text(self, episode: Episode) -> str:
        messages = messages_of(episode)[:-1]
        for message in messages:
            for special in self._tokenizer.all_special_tokens:  # or a reply could forge the end of its turn
                message["content"] = message["content"].replace(special, f"{special[0]} {special[1:]}")
        if self._tokenizer.chat_template:
            return self._tokenizer.apply_chat_template(messages, tokenize=False)
        return "\n".join(message["content"] for message in messages)

    @torch.no_grad()
    def score(self, episodes: Sequence[Episode]) -> list[float]:
        texts = [self._text(episode).encode("utf-8", "replace").decode() for episode in episodes]
        templated = bool(self._tokenizer.chat_template)
        rows = self._tokenizer(texts, add_special_tokens=not templated, truncation=True, max_length=self._longest)
        size = max(1, _TOKENS_AT_ONCE // max(map(len, rows["input_ids"])))
        scores = []
        for start in range(0, len(texts), size):
            part = {name: column[start : start + size] for name, column in rows.items()}
            batch = self._tokenizer.pad(part, padding_side="right", return_tensors="pt")
            logits = self._model(**batch.to(self._model.device)).logits.float()
            scores += (logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]).tolist()
        return scores
