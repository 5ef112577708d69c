"""Transformer encoders as plain modules."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.heads = heads

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        query, key, value = (
            project(x).view(batch, tokens, self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) * (1 / math.sqrt(width // self.heads))
        mixed = torch.softmax(scores, -1) @ value
        y: Tensor = self.output(mixed.transpose(1, 2).reshape(batch, tokens, width))
        return y


class EncoderLayer(nn.Module):
    """BERT normalizes after each residual sum, and ViT (`norm_first`) before each branch."""

    def __init__(self, width: int, heads: int, norm_first: bool = False) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(width, heads), nn.LayerNorm(width, 1e-12)
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.output_norm = nn.LayerNorm(width, 1e-12)
        self.norm_first = norm_first

    def forward(self, x: Tensor) -> Tensor:
        if self.norm_first:
            x = x + self.attention(self.attention_norm(x))
            y: Tensor = x + self.contract(functional.gelu(self.expand(self.output_norm(x))))
        else:
            x = self.attention_norm(x + self.attention(x))
            y = self.output_norm(x + self.contract(functional.gelu(self.expand(x))))
        return y


class Bert(nn.Module):
    """Takes token numbers, or with `vocabulary=0` their embeddings: Ethos-U55 has no gather."""

    def __init__(
        self, layers: int, vocabulary: int, tokens: int = 64, width: int = 384, heads: int = 12
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width) if vocabulary else nn.Identity()
        self.positions = nn.Parameter(torch.randn(1, tokens, width))
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)))

    def forward(self, tokens: Tensor) -> Tensor:
        states: Tensor = self.layers(self.norm(self.words(tokens) + self.positions))
        return states

    def load_checkpoint(self, checkpoint: dict[str, Tensor]) -> None:
        """Takes the weights of a Hugging Face BERT, with every token in segment 0."""
        sources = {"words": "embeddings.word_embeddings", "norm": "embeddings.LayerNorm"}
        for index in range(len(self.layers)):
            for ours, theirs in _BERT_LAYER.items():
                sources[f"layers.{index}.{ours}"] = f"encoder.layer.{index}.{theirs}"
        positions = checkpoint["embeddings.position_embeddings.weight"][: self.positions.shape[1]]
        segment = checkpoint["embeddings.token_type_embeddings.weight"][0]
        weights = {"positions": (positions + segment)[None]}
        for name in self.state_dict().keys() - weights.keys():
            module, _, parameter = name.rpartition(".")
            weights[name] = checkpoint[f"{sources[module]}.{parameter}"]
        self.load_state_dict(weights)


_BERT_LAYER = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


class VisionTransformer(nn.Module):
    def __init__(
        self, side: int = 64, patch: int = 8, width: int = 96, heads: int = 3, layers: int = 2
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(0.1 * torch.randn(1, (side // patch) ** 2 + 1, width))
        self.layers = nn.Sequential(*(EncoderLayer(width, heads, True) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 100)

    def forward(self, image: Tensor) -> Tensor:
        x = torch.cat([self.class_token, self.patches(image).flatten(2).transpose(1, 2)], 1)
        logits: Tensor = self.head(self.norm(self.layers(x + self.positions))[:, 0])
        return logits
