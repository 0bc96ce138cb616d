from .errors import FrontLimitWarning as FrontLimitWarning
from .errors import InfiniteReturnError as InfiniteReturnError
from .errors import SimulationError as SimulationError
from .errors import TooLargeError as TooLargeError
from .model import MOMDP as MOMDP
from .preferences import preference_lattice as preference_lattice
from .preferences import sample_preferences as sample_preferences
from .tabular_env import TabularEnv as TabularEnv
