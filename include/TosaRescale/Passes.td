#ifndef TOSA_RESCALE_PASSES
#define TOSA_RESCALE_PASSES

include "mlir/Pass/PassBase.td"

def TargetOption : Option<"target", "target", "std::string", "\"tosa\"",
  "The hardware to choose forms for: tosa, ethos-u55, ethos-u65 or ethos-u85">;

def RequireIntegerOption : Option<"requireInteger", "require-integer", "bool",
  "false", "Report each op that stays in float, and why">;

class Stage<string name> : Pass<name, "ModuleOp"> {
  let dependentDialects = ["qdq::CompositeDialect", "quant::QuantDialect",
                           "tosa::TosaDialect"];
}

def InsertRescales : Stage<"insert-rescales"> {
  let summary = "Turn float TOSA between quantization casts into integer TOSA";
  let description = [{
    Rewrites each float op that lies between a `quant.dcast` and a
    `quant.qcast`, a comparison or an `argmax` into integer ops, with
    `tosa.rescale` where scales meet. Weights become constants, and layout
    transposes cancel.

    Function signatures stay as they are, with `quant` casts at the boundary.
    `scf` stays `scf`. An op with no quantized operand, or with no rule, is left
    alone, and a second run changes nothing. The pass fails, at the op's
    location, where it cannot keep the numeric promise.

    It runs these stages, each of which is also a pass: `--simplify-quantized`,
    `--recognize-composites`, `--split-joins`, `--insert-carriers`,
    `--cancel-transposes`, the first two again, `--separate-readers` and
    `--apply-rules`.
  }];
  let options = [TargetOption, RequireIntegerOption];
}

def SimplifyQuantized : Stage<"simplify-quantized"> {
  let summary = "Drop repeated ops, and quantizes that change nothing";
  let description = [{
    Also writes `pow(x, 2)` as a product, and moves an inverse next to the
    product that reads it. Unlike `--canonicalize`, it keeps every quantize that
    can round or saturate.
  }];
}

def RecognizeComposites : Stage<"recognize-composites"> {
  let summary = "Replace each softmax and normalization by one op";
  let description = [{
    The ops are `tosa_rescale.softmax`, `tosa_rescale.log_sum_exp` and
    `tosa_rescale.normalize`. No other stage knows how TOSA spells them.
    `--apply-rules` lowers them, or writes them as float TOSA again.
  }];
}

def SplitJoins : Stage<"split-joins"> {
  let summary = "Give each scale that crosses a region's boundary its own result";
  let description = [{
    If the branches use very different scales, no int32 holds them all. Each
    scale then gets its own result: a branch fills its own and zeroes the
    others, and the reader adds them up.
  }];
}

def InsertCarriers : Stage<"insert-carriers"> {
  let summary = "Quantize each float that crosses a region's boundary";
  let description = [{
    Puts a quantize before each sender and a dequantize after each receiver, so
    that no rule knows of control flow. The casts of an int32 carrier have a
    `tosa_rescale.carrier` attribute, since error passes through them.
  }];
}

def CancelTransposes : Stage<"cancel-transposes"> {
  let summary = "Move transposes down the graph until they cancel";
  let description = [{
    Upstream's `--tosa-reduce-transposes` cannot stand in for it, because that
    stops at each `quant` cast.
  }];
}

def SeparateReaders : Stage<"separate-readers"> {
  let summary = "Copy each op whose one result cannot meet all its readers' demands";
  let options = [TargetOption];
}

def PrintAnalyses : Stage<"print-ranges-and-demands"> {
  let summary = "Remark on the range of each float value, and the demand on it";
  let options = [TargetOption];
}

def ApplyRules : Stage<"apply-rules"> {
  let summary = "Lower each demanded float op by its rule";
  let options = [TargetOption, RequireIntegerOption];
}

def QuantizePorts : Stage<"quantize-ports"> {
  let summary = "Give float arguments and results their quantized types";
  let description = [{
    A float argument that is only quantized, and a float result that is only a
    dequantize, take that quantized type. Data movement may lie between the port
    and its cast.
  }];
  let options = [
    Option<"ioLayout", "io-layout", "std::string", "\"source\"",
           "source, or nhwc to move axis 1 of each rank-4 port to the end">,
    Option<"partial", "partial", "bool", "false",
           "Accept what a quantizer left in float at the ports: an argument's "
           "one quantization serves all its readers, and a result that is "
           "never quantized becomes int16 over its range">
  ];
}

def StripQuantizedTypes : Pass<"strip-quantized-types", "ModuleOp"> {
  let summary = "Replace quantized types by their signless storage types";
}

def LowerControlFlow : Pass<"lower-control-flow-to-tosa", "ModuleOp"> {
  let summary = "Turn scf into TOSA control flow with isolated regions";
  let description = [{
    `scf.if`, `scf.while` and `scf.for` become `tosa.cond_if` and
    `tosa.while_loop`. Scalar conditions and counters become one-element
    tensors, and values that a region captures become its operands.
  }];
  let dependentDialects = ["tosa::TosaDialect"];
}

def ChooseLayouts : Pass<"choose-layouts", "ModuleOp"> {
  let summary = "Move data in the passes that cost an NPU the fewest cycles";
  let description = [{
    Writes depthwise convolutions that have few channels, or that multiply them, as
    plain ones. Then it replaces each chain of reshapes, transposes and slices by
    the cheapest sequence of three-axis transposes, copies and convolutions, and
    takes slices of channels and splits into heads into the weights before them.
    No result changes by a bit. It does nothing for `tosa`.
  }];
  let options = [TargetOption];
  let dependentDialects = ["tosa::TosaDialect"];
}

def LegalizeForTarget : Pass<"legalize-for-target", "ModuleOp"> {
  let summary = "Rewrite or report the integer ops that the target lacks";
  let description = [{
    Brings strides, kernels, padding and axes within the target's limits, and
    builds the booleans and integer ops that it lacks from its arithmetic. No
    code changes. What is left is an error that names the limit and a form that
    works.
  }];
  let options = [TargetOption];
  let dependentDialects = ["tosa::TosaDialect"];
}

def ChooseNpuForms : Pass<"choose-npu-forms", "ModuleOp"> {
  let summary = "Rewrite integer TOSA into equal forms that cost fewer cycles";
  let description = [{
    Puts lone rescales, tables and transposes behind an elementwise op that
    changes nothing, where the target's cost table says that this is faster, and
    avoids the copies that Vela makes for reshapes. It does nothing for `tosa`.
  }];
  let options = [TargetOption];
  let dependentDialects = ["tosa::TosaDialect"];
}

def WorkAroundVela : Pass<"work-around-vela", "ModuleOp"> {
  let summary = "Rewrite the forms that Vela compiles to other values";
  let description = [{
    Each form becomes one with the same codes in TOSA, and makes every input
    used, so that Vela keeps it. It does nothing for `tosa`.
  }];
  let options = [TargetOption];
  let dependentDialects = ["tosa::TosaDialect"];
}

def ValidateTosa : Pass<"validate-integer-tosa", "ModuleOp"> {
  let summary = "Stamp the module as TOSA 1.0, and run upstream's tosa-validate";
  let description = [{
    The profile is PRO-INT, with the int16 and control-flow extensions.
  }];
  let dependentDialects = ["func::FuncDialect", "tosa::TosaDialect"];
}

def VerifyRescales : Pass<"verify-rescales", "ModuleOp"> {
  let summary = "Prove that no input can overflow integer TOSA";
  let description = [{
    An interval analysis that checks the `REQUIRE` and `ERROR_IF` conditions of
    TOSA 1.0 for every input, and reports each op that may break one. It takes
    any compiler's output.
  }];
  let options = [
    Option<"annotate", "annotate", "bool", "false",
           "Record each op's interval in a `range` attribute">
  ];
}

#endif // TOSA_RESCALE_PASSES
