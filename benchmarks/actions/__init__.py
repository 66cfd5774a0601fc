"""The benchmarks of rules that go back and insert."""
