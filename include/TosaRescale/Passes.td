#ifndef TOSA_RESCALE_PASSES
#define TOSA_RESCALE_PASSES

include "mlir/Pass/PassBase.td"

def TargetOption : Option<"target", "target", "std::string", "\"tosa\"",
  "The hardware to choose forms for: tosa, ethos-u55, ethos-u65 or ethos-u85">;

def InsertRescales : Pass<"insert-rescales", "ModuleOp"> {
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
  }];
  let options = [
    TargetOption,
    Option<"requireInteger", "require-integer", "bool", "false",
           "Report each op that stays in float, and why">
  ];
  let dependentDialects = ["quant::QuantDialect", "tosa::TosaDialect"];
}

def QuantizePorts : Pass<"quantize-ports", "ModuleOp"> {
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
  let dependentDialects = ["quant::QuantDialect", "tosa::TosaDialect"];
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

def LegalizeForTarget : Pass<"legalize-for-target", "ModuleOp"> {
  let summary = "Rewrite or report the integer ops that the target lacks";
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
