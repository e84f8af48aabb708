"""A kernel as a PyTorch operator with a backward pass, which `torch.compile` keeps in its graph."""

import torch

import cudaffi

SOURCE = """
#define EACH(i, n) long i = blockIdx.x * long(blockDim.x) + threadIdx.x; if (i < n)
extern "C" __global__ void forward(const float *x, float *y, long n) {
    EACH(i, n) y[i] = x[i] / (1 + expf(-x[i]));
}
extern "C" __global__ void backward(const float *x, const float *dy, float *dx, long n) {
    EACH(i, n) { float s = 1 / (1 + expf(-x[i])); dx[i] = dy[i] * s * (1 + x[i] * (1 - s)); }
}
"""
code = cudaffi.Program(SOURCE).compile()
forward, backward = code.kernel("forward"), code.kernel("backward")


@torch.library.custom_op("example::swish", mutates_args=(), device_types="cuda")
def swish(x: torch.Tensor) -> torch.Tensor:
    y = x.new_empty(x.shape)
    forward(x.contiguous(), y, x.numel(), threads=x.numel())
    return y


# The compiler traces the backward pass too, so its kernel needs an operator of its own.
@torch.library.custom_op("example::swish_backward", mutates_args=(), device_types="cuda")
def swish_backward(x: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    dx = x.new_empty(x.shape)
    backward(x.contiguous(), dy.contiguous(), dx, x.numel(), threads=x.numel())
    return dx


swish.register_fake(lambda x: x.new_empty(x.shape))
swish_backward.register_fake(lambda x, dy: x.new_empty(x.shape))
swish.register_autograd(
    lambda ctx, dy: swish_backward(*ctx.saved_tensors, dy),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def main() -> None:
    sample = torch.randn(37, 53, device="cuda", requires_grad=True)
    for x in (sample, sample.detach().T.requires_grad_()):
        torch.library.opcheck(swish, (x,))

    def loss(x: torch.Tensor) -> torch.Tensor:
        return swish(2 * x).square().sum()

    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(loss, fullgraph=True, mode=mode)
        # "reduce-overhead" warms up, then captures a CUDA graph, and from then on replays it.
        for _ in range(5):
            x = torch.randn(37, 53, device="cuda", requires_grad=True)
            ours, theirs = compiled(x), torch.nn.functional.silu(2 * x).square().sum()
            torch.testing.assert_close(ours, theirs)
            torch.testing.assert_close(*(torch.autograd.grad(y, x)[0] for y in (ours, theirs)))
    print("The operator and its gradient match PyTorch's own, also when compiled.")


if __name__ == "__main__":
    main()
