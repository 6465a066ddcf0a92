"""The sizes of the model, and the settings for which it is trained."""

from port.models.lingbot.config import DiTConfig, ModelConfig, Settings
from port.models.mamba.config import SsmConfig
from port.models.t5.config import TextConfig
from port.models.wan_vae.config import VaeConfig

HEIGHT, WIDTH = 80, 128
FOCAL = 74.0  # pixels: 82 degrees across

MODEL = ModelConfig(
    DiTConfig(
        dim=256,
        ffn_dim=576,
        layers=5,
        text_dim=32,
        ssm=SsmConfig(state=16, groups=2, head_dim=64, conv=3, expand=2),
        ssm_blocks=(1,),
    ),
    TextConfig(vocab=128, dim=32, heads=2, head_dim=16, ffn_dim=64, layers=2),
    VaeConfig(dim=8),
)

# A chunk attends to itself and the chunk before. With no sink, no distance in time grows as the stream goes on.
SETTINGS = Settings(max_area=10400, frames=29, chunk_size=2, window=4, sink=0)
CHUNK = SETTINGS.chunk_size

LOOKS = ("day", "dusk", "night")
