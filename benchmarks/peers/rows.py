"""Softmax, RMS norm and SwiGLU in Triton, with a program for each row or run."""

import triton
import triton.language as tl


@triton.jit
def softmax(y, x, WIDTH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + at, weights / tl.sum(weights))


@triton.jit
def rms_norm(y, x, gain, epsilon, WIDTH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    tl.store(y + at, row * tl.rsqrt(tl.sum(row * row) / WIDTH + epsilon) * tl.load(gain + tl.arange(0, WIDTH)))


@triton.jit
def swiglu(y, gate, up, WIDTH: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    gates = tl.load(gate + at)
    tl.store(y + at, gates * tl.sigmoid(gates) * tl.load(up + at))
