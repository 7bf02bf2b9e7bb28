"""Runs CUDA kernels on the CPU, and checks what they do. It needs only g++."""
