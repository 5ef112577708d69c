"""Speech models as `transformers` ships them, with random weights, on short windows."""

from importlib import import_module

from torch import Tensor, nn

from . import Recipe, untrained

_SAMPLE_RATE, _MEL_BANDS, _FRAMES_PER_SECOND = 16_000, 80, 100
_WHISPER_SECONDS = 2


class _WhisperEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        whisper = import_module("transformers.models.whisper.modeling_whisper")
        # The defaults are Whisper-tiny's. Its stem halves the frames.
        positions = _WHISPER_SECONDS * _FRAMES_PER_SECOND // 2
        self.encoder = whisper.WhisperEncoder(whisper.WhisperConfig(max_source_positions=positions))

    def forward(self, spectrogram: Tensor) -> Tensor:
        states: Tensor = self.encoder(spectrogram).last_hidden_state
        return states


def _wav2vec2_features() -> nn.Module:
    wav2vec2 = import_module("transformers.models.wav2vec2.modeling_wav2vec2")
    encoder: nn.Module = wav2vec2.Wav2Vec2FeatureEncoder(wav2vec2.Wav2Vec2Config())
    return encoder


RECIPES: dict[str, Recipe] = {
    "whisper_tiny_encoder": untrained(
        _WhisperEncoder, (1, _MEL_BANDS, _WHISPER_SECONDS * _FRAMES_PER_SECOND)
    ),
    "wav2vec2_features": untrained(_wav2vec2_features, (1, _SAMPLE_RATE)),
}
