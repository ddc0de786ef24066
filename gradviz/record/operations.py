"""The few facts about PyTorch's operations that gradviz knows by name, since no node or number tells them.

The first three say where to measure the gradient, since a hook on every node would be slow.
"""

# These can make NaN or infinity out of finite numbers.
_SINGULAR = """sqrt rsqrt pow rpow log log2 log10 log1p logit xlogy exp expm1 div rdiv true_divide reciprocal
acos asin arccos arcsin acosh atanh atan2 angle erfinv lgamma std var hypot norm linalg_norm cdist
linalg_vector_norm logsumexp cumprod prod logdet linalg_svd svd linalg_eigh linalg_cholesky"""
SINGULAR = frozenset(_SINGULAR.split())

# These can hide a NaN in the forward pass and still send one back.
MASKING = frozenset({"where", "masked_fill", "masked_select", "nan_to_num", "nansum", "nanmean", "square"})

# These have a slope of zero everywhere.
FLAT = frozenset({"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "normal", "bernoulli", "poisson"})

# These ask for the numbers without their history. On a tensor that has no graph, they leave no other trace.
DETACHING = frozenset({"detach", "detach_", ".data"})

# These write over every number of a tensor. The old numbers are gone before anything could compare them.
OVERWRITING = frozenset({"zero_", "fill_", "copy_"})
