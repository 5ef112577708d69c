target_sources(TosaRescaleObjects PRIVATE
  Accumulation.cpp
  Conditions.cpp
  Elementwise.cpp
  Interpreter.cpp
  Movement.cpp
  Proof.cpp
  Scaling.cpp
  TensorRange.cpp
  Visit.cpp
)
