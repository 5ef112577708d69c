"""tosa-rescale beside ExecuTorch's Arm backend. Run it with `python -m benchmarks`."""
