# Each .pxi file that the extension includes has its stub beside it.
from .array_headers import *  # noqa: F403
from .attention import *  # noqa: F403
from .gemm import *  # noqa: F403
from .ops import *  # noqa: F403
from .quantize import *  # noqa: F403
from .result_memory import *  # noqa: F403
from .runtime import *  # noqa: F403
from .spline import *  # noqa: F403
