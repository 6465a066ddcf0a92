import pytest
import torch
from transformers import Mamba2Config, MambaConfig
from transformers.models.mamba import modeling_mamba
from transformers.models.mamba2 import modeling_mamba2

from port.models.lingbot.config import DiTConfig, Settings
from port.models.lingbot.reference.dit import DiT
from port.models.mamba.config import SsmConfig
from port.models.mamba.reference import GatedNorm, Mamba1Mixer, Mamba2Mixer


def seeded(module, scale=0.3):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data = scale * torch.randn_like(parameter)
    return module.requires_grad_(False).eval()


def mamba1():
    config = MambaConfig(hidden_size=16, state_size=8, conv_kernel=4, expand=2, time_step_rank=3, num_hidden_layers=1)
    return modeling_mamba.MambaMixer(config, 0), Mamba1Mixer(16, state=8, conv=4, expand=2, dt_rank=3)


def mamba2():
    config = Mamba2Config(
        hidden_size=16, state_size=8, num_heads=4, head_dim=8, n_groups=1, chunk_size=4, num_hidden_layers=1
    )
    return modeling_mamba2.Mamba2Mixer(config, 0), Mamba2Mixer(16, SsmConfig(8, groups=1, head_dim=8, conv=4, expand=2))


@pytest.mark.parametrize("pair", [mamba1, mamba2])
def test_mixer_matches_transformers_at_once_and_in_pieces(pair):
    theirs, ours = pair()
    ours.load_state_dict(seeded(theirs).state_dict())
    x = torch.randn(3, 11, 16)
    torch.testing.assert_close(ours(x, ours.initial_state(3))[0], theirs(x), rtol=2e-5, atol=2e-5)

    state, pieces = ours.initial_state(3), []
    for piece in x.split([1, 2, 8], dim=1):
        out, state = ours(piece, state)
        pieces.append(out)
    torch.testing.assert_close(torch.cat(pieces, dim=1), theirs(x), rtol=2e-5, atol=2e-5)


def test_gated_norm_normalises_each_group_alone():
    x = torch.cat([torch.ones(4), torch.full((4,), 100.0)])
    torch.testing.assert_close(GatedNorm(8, groups=2)(x, torch.full((8,), 20.0)), torch.ones(8))


def test_only_the_clean_pass_commits_a_hybrid_blocks_state():
    config = DiTConfig(128, 32, 1, 8, SsmConfig(16, groups=2, head_dim=32, conv=4, expand=1), ssm_blocks=(0,))
    dit = seeded(DiT(config), scale=0.1)
    cache = dit.new_cache(4, 6, Settings(chunk_size=2))
    chunk, rays, text = torch.randn(36, 2, 4, 6), torch.randn(12, 1536), torch.randn(3, 8)

    first = dit(chunk, 500, rays, text, cache, 0, False)
    assert torch.equal(dit(chunk, 500, rays, text, cache, 0, True), first)
    assert not torch.allclose(dit(chunk, 500, rays, text, cache, 2, False), first, atol=1e-3)
