"""One rank's share of a tensor-parallel transformer that decodes a token at a time, eagerly or from a CUDA graph."""

from collections.abc import Callable

import torch  # type: ignore[import-not-found]

LAYERS, WIDTH, HEADS, BATCH, CONTEXT = 16, 2048, 16, 8, 512
functional = torch.nn.functional


class Decoder:
    def __init__(self, group: torch.distributed.ProcessGroup) -> None:
        def random(*shape: int) -> torch.Tensor:
            return torch.randn(*shape, device="cuda", dtype=torch.bfloat16) / WIDTH**0.5

        self.group, self.heads, own = group, HEADS // group.size(), WIDTH // group.size()
        cache = (BATCH, self.heads, CONTEXT, WIDTH // HEADS)
        shapes = [(WIDTH, 3 * own), cache, cache, (own, WIDTH), (WIDTH, 8 * own), (4 * own, WIDTH)]
        self.layers = [[random(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.token = random(BATCH, WIDTH)

    def _summed(self, part: torch.Tensor) -> torch.Tensor:
        torch.distributed.all_reduce(part, group=self.group)
        return part

    def step(self) -> None:
        state = self.token
        for projection, keys, values, output, up, down in self.layers:
            projected = functional.rms_norm(state, (WIDTH,)) @ projection
            query, key, value = projected.view(BATCH, 3, self.heads, 1, -1).unbind(1)
            keys[:, :, -1:], values[:, :, -1:] = key, value
            attended = functional.scaled_dot_product_attention(query, keys, values)
            state = state + self._summed(attended.reshape(BATCH, -1) @ output)
            gate, hidden = (functional.rms_norm(state, (WIDTH,)) @ up).chunk(2, dim=1)
            state = state + self._summed((functional.silu(gate) * hidden) @ down)

    def capture(self) -> Callable[[], None]:
        """Returns what replays a step. As servers do, it first runs one eagerly."""
        self.step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self.step()
        replay: Callable[[], None] = graph.replay
        return replay
