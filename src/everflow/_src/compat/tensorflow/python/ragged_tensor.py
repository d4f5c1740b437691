from everflow._src.ops.ragged.tensor import RaggedTensor as RaggedTensor
