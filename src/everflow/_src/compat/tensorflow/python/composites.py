from everflow._src.ops.ragged.tensor import RaggedTensor as RaggedTensor  # older pickles name it here
from everflow._src.ops.sparse.tensor import SparseTensor as SparseTensor
