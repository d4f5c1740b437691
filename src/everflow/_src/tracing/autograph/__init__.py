"""AutoGraph: rewrites Python control flow so that it can depend on symbolic tensors."""
