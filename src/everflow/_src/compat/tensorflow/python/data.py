from everflow._src.core.recognition import DatasetV2 as DatasetV2
from everflow._src.core.recognition import DistributedDataset as DistributedDataset
