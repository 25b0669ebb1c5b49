"""A model's tokenizer, set up from its files as transformers would set it up."""

from typing import Any

from tokenizers import AddedToken, Tokenizer

from tachiomdb.encoders.files import ModelFiles
from tachiomdb.encoders.layouts import Layout, UnsupportedError

# What tokenizers whose settings name no such token call it.
_USUAL_NAMES = {"unk_token": ("[UNK]", "<unk>"), "mask_token": ("[MASK]", "<mask>")}


class Vocabulary:
    def __init__(self, files: ModelFiles, layout: Layout) -> None:
        self._settings: dict[str, Any] = files.settings("tokenizer_config.json")
        if files.find("special_tokens_map.json"):
            self._settings = files.settings("special_tokens_map.json") | self._settings
        if (path := files.find("tokenizer.json")) is None:
            raise UnsupportedError("it has no tokenizer.json")
        if layout.query.expansion and self._settings.get("padding_side") == "left":
            raise UnsupportedError("it expands queries on the left")
        self.tokenizer = Tokenizer.from_file(str(path))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        for side in (layout.query, layout.document):
            self._keep_whole(side.marker)
        limits = (
            self._settings.get("model_max_length"),
            files.settings("config.json").get("max_position_embeddings"),
        )
        self.longest_text = int(min(filter(None, limits)))  # in tokens

    def _keep_whole(self, marker: str) -> None:
        """A marker such as [unused0] is in the vocabulary, but in a text it would be split."""
        for token in (marker, *marker.split()[:1]):
            if token and (known := self.tokenizer.token_to_id(token)) is not None:
                if self.tokenizer.encode(token, add_special_tokens=False).ids != [known]:
                    self.tokenizer.add_special_tokens([AddedToken(token, normalized=False)])
                return

    def ids(self, *tokens: str) -> list[int]:
        """The ids of those that are in the vocabulary."""
        return [known for known in map(self.tokenizer.token_to_id, tokens) if known is not None]

    def special_id(self, role: str) -> int | None:
        named = self._settings.get(role)
        named = named["content"] if isinstance(named, dict) else named
        return next(iter(self.ids(*([named] if named else _USUAL_NAMES.get(role, ())))), None)

    def expansion_id(self, token: str | None) -> int:
        usual = self.special_id("mask_token"), self.special_id("eos_token")
        for candidate in self.ids(token) if token else usual:
            if candidate is not None:
                return candidate
        raise UnsupportedError("its tokenizer lacks the token that expands queries")
