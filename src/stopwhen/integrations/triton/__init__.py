"""A Triton model that takes the place of `ensemble` and `tensorrt_llm_bls`, and can stop early.

`install` writes it into a model repository, and `model` is what Triton then runs.
"""
