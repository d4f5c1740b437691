from everflow._src.ops.ragged.tensor import RaggedTensor as RaggedTensor
from everflow._src.ops.sparse.tensor import SparseTensor as SparseTensor
