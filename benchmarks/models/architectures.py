"""Architectures from `transformers`, with small random configurations. Each builder suits `check_model`."""

import torch
import transformers as tf

TEXT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TEXT |= {"num_hidden_layers": 3, "max_position_embeddings": 128}
IMAGE = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 3}


def tokens(length):
    return torch.randint(3, 64, (2, length))


def with_padding(length):
    """Keywords for a batch whose second text is shorter."""
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, length // 2 :] = 0
    return {"attention_mask": mask}


def bert(length=12):
    return tf.BertModel(tf.BertConfig(**TEXT)).eval(), (tokens(length),), with_padding(length)


def gpt2(length=12):
    config = tf.GPT2Config(vocab_size=64, n_embd=32, n_layer=3, n_head=4, bos_token_id=0, eos_token_id=0)
    return tf.GPT2LMHeadModel(config).eval(), (tokens(length),)


def llama_with_static_cache(length=12):
    """One step of decoding, which writes the cache in place."""
    config = tf.LlamaConfig(**TEXT, num_key_value_heads=2)
    model, cache = tf.LlamaForCausalLM(config).eval(), tf.StaticCache(config, max_cache_len=length + 4)
    with torch.no_grad():
        model(tokens(length), past_key_values=cache)
    return model, (tokens(1),), {"past_key_values": cache}


def mistral_with_full_window(length=12):
    """One step of decoding, which rolls a cache that is full."""
    config = tf.MistralConfig(**TEXT, num_key_value_heads=2, sliding_window=length)
    model, cache = tf.MistralForCausalLM(config).eval(), tf.StaticCache(config, max_cache_len=2 * length)
    with torch.no_grad():
        model(tokens(length), past_key_values=cache)
    return model, (tokens(1),), {"past_key_values": cache}


def t5(length=12):
    config = tf.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=3, num_heads=4)
    return tf.T5Model(config).eval(), (tokens(length),), {"decoder_input_ids": tokens(5)}


def longformer(length=12):
    model = tf.LongformerModel(tf.LongformerConfig(**TEXT, attention_window=4)).eval()
    return model, (tokens(length),), with_padding(length)


def mamba(length=12):
    config = tf.MambaConfig(vocab_size=64, hidden_size=16, state_size=4, num_hidden_layers=3)
    return tf.MambaModel(config).eval(), (tokens(length),)


def vit(length=3):
    config = tf.ViTConfig(**IMAGE, image_size=4 * length, patch_size=4)
    return tf.ViTModel(config).eval(), (torch.randn(2, 3, 4 * length, 4 * length),)


def swin(length=4):
    config = tf.SwinConfig(
        image_size=32, patch_size=2, embed_dim=8, depths=[2, 2], num_heads=[2, 2], window_size=4
    )
    return tf.SwinModel(config).eval(), (torch.randn(1, 3, 32, 8 * length),)


def convnext(length=4):
    config = tf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[2, 2])
    return tf.ConvNextModel(config).eval(), (torch.randn(2, 3, 32, 8 * length),)


def swin2sr(length=2):
    config = tf.Swin2SRConfig(image_size=8, embed_dim=8, depths=[2], num_heads=[2], window_size=4)
    return tf.Swin2SRForImageSuperResolution(config).eval(), (torch.randn(1, 3, 8, 4 * length),)


def hifigan(length=12):
    sizes = {"upsample_rates": [4, 2], "upsample_kernel_sizes": [8, 4], "resblock_kernel_sizes": [3]}
    config = tf.SpeechT5HifiGanConfig(
        model_in_dim=8, upsample_initial_channel=16, resblock_dilation_sizes=[[1, 3]], **sizes
    )
    return tf.SpeechT5HifiGan(config).eval(), (torch.randn(2, length, 8),)


def encodec(length=12):
    sizes = {"hidden_size": 8, "num_filters": 4, "upsampling_ratios": [4, 2], "codebook_size": 16}
    config = tf.EncodecConfig(**sizes, num_lstm_layers=1, target_bandwidths=[24.0])
    return tf.EncodecModel(config).eval(), (torch.randn(1, 1, 8 * length + 3),)


def whisper(length=12):
    config = tf.WhisperConfig(
        **{"vocab_size": 64, "num_mel_bins": 8, "d_model": 16, "max_source_positions": length},
        **{f"{part}_layers": 3 for part in ("encoder", "decoder")},
        **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
        **{f"{token}_token_id": 0 for token in ("pad", "bos", "eos", "decoder_start")},
    )
    return tf.WhisperModel(config).eval(), (torch.randn(2, 8, 2 * length),), {"decoder_input_ids": tokens(4)}


SMALL = [bert, gpt2, llama_with_static_cache, mistral_with_full_window, t5, longformer, mamba]
SMALL += [vit, swin, convnext, swin2sr, hifigan, encodec, whisper]


def full_gpt2(length=256):
    return tf.GPT2LMHeadModel(tf.GPT2Config()).eval(), (torch.randint(0, 50257, (1, length)),)


def full_gpt2_on_few_tokens():
    return full_gpt2(length=4)


def full_swin():
    return tf.SwinModel(tf.SwinConfig()).eval(), (torch.randn(1, 3, 224, 224),)


def full_resnet():
    return tf.ResNetModel(tf.ResNetConfig()).eval(), (torch.randn(1, 3, 224, 224),)


def full_hifigan():
    return tf.SpeechT5HifiGan(tf.SpeechT5HifiGanConfig()).eval(), (torch.randn(1, 200, 80),)


FULL_SIZE = [full_gpt2, full_gpt2_on_few_tokens, full_swin, full_resnet, full_hifigan]
