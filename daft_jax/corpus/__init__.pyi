from .tracing import trace as trace
from .tracing import trace_study as trace_study
