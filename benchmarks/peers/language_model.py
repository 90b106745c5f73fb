"""`transformers` as the reference and as the peer of the course's decoders."""

import torch
import transformers


def build(config, weights, dtype, device):
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    # PyTorch takes no bf16 array from NumPy or CuPy, so the weights go as integers.
    tensors = {
        name: torch.as_tensor(one.view("i2"), device=device).view(torch.bfloat16) for name, one in weights.items()
    }
    model.load_state_dict(tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"]})
    return model.eval().requires_grad_(False)


def reference_logits(config, weights, tokens, positions, device):
    """The logits after each of these positions, in float32 throughout."""
    model = build(config, weights, torch.float32, device)
    given, kept = torch.tensor([tokens], device=device), torch.tensor(positions, device=device)
    return model(given, use_cache=False, logits_to_keep=kept).logits[0].cpu().numpy()


class CompiledDecoder:
    """`transformers` in bf16, with a static cache and `torch.compile`, behind the interface of our decoders.

    A step, with its argmax, is replayed as one CUDA graph. That also spares it the guards of `torch.compile`.
    """

    def __init__(self, config, weights, context, device):
        self._model = build(config, weights, torch.bfloat16, device)
        self._cache = transformers.StaticCache(config=self._model.config, max_cache_len=context)
        self._token = torch.zeros((1, 1), dtype=torch.long, device=device)
        self.position = self._cached = 0
        # The first call allocates the cache, which must not happen in compiled code.
        self.feed([0, 0])
        compiled = torch.compile(self._forward, fullgraph=True, dynamic=False)
        self._step = lambda: compiled(self._token)
        with torch.no_grad():
            for _ in range(3):
                self._step()
            if self._token.is_cuda:
                self._step = _captured(self._step)
        self.position = 0

    def _forward(self, tokens):
        logits = self._model(tokens, past_key_values=self._cache, use_cache=True, logits_to_keep=1).logits[0]
        return logits, logits.argmax()

    @torch.no_grad()
    def feed(self, tokens):
        if self.position != self._cached:
            for layer in self._cache.layers:
                layer.cumulative_length.fill_(self.position)
        if len(tokens) == 1:
            self._token.fill_(tokens[0])
            self.logits, choice = self._step()
        else:
            self.logits, choice = self._forward(torch.tensor([tokens], device=self._token.device))
        self.position = self._cached = self.position + len(tokens)
        return int(choice)


def _captured(step):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay():
        graph.replay()
        return results

    return replay
