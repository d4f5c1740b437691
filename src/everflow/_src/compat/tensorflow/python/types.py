from everflow._src.core.recognition import Tensor as Tensor
