// The Python binding: one MLIR module, to parse, transform and print.

#include "Support/Report.h"
#include "Support/Target.h"
#include "TosaRescale/Analysis/Proof.h"
#include "TosaRescale/Driver.h"
#include "TosaRescale/Passes.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace mlir::tosa_rescale {
namespace {

namespace json = llvm::json;

/// Its text is a JSON array of diagnostics.
struct Error : std::runtime_error {
  explicit Error(json::Array diagnostics)
      : runtime_error(
            llvm::formatv("{0}", json::Value(std::move(diagnostics)))) {}
};

class Module {
public:
  Module(nb::bytes source, std::string name)
      : source(std::move(source)), name(std::move(name)) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler(
        [this](Diagnostic &diagnostic) { record(diagnostic); });

    auto buffer = screenSource(llvm::MemoryBuffer::getMemBuffer(
        StringRef(this->source.c_str(), this->source.size()), this->name));
    llvm::handleAllErrors(buffer.takeError(), [&](const SourceError &error) {
      emitError(FileLineColLoc::get(&context, error.file, error.line, 1),
                error.cause);
      require(failure());
    });
    // Shared ownership lets bytecode's weights be read in place.
    auto sources = std::make_shared<llvm::SourceMgr>();
    sources->AddNewSourceBuffer(std::move(*buffer), SMLoc());
    module = parseSourceFile<ModuleOp>(sources, &context);
    require(success(bool(module)));
  }

  void run(const std::string &pipeline) { run(pipeline, *module); }

  std::string ports(bool channelsLast) {
    OwningOpRef<ModuleOp> copy = module->clone();
    run(channelsLast ? "quantize-ports{io-layout=nhwc}" : "quantize-ports",
        *copy);
    FailureOr<llvm::json::Value> ports = describePorts(*copy);
    require(ports);
    return llvm::formatv("{0}", *ports);
  }

  std::string proof() { return llvm::formatv("{0}", describeProof(*module)); }

  std::string text(bool generic, bool locations) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream, OpPrintingFlags()
                              .printGenericOpForm(generic)
                              .enableDebugInfo(locations)
                              .assumeVerified());
    return text;
  }

  nb::bytes bytecode() {
    std::string bytes;
    llvm::raw_string_ostream stream(bytes);
    require(writeBytecodeToFile(*module, stream));
    return nb::bytes(bytes.data(), bytes.size());
  }

private:
  void run(StringRef pipeline, ModuleOp target) {
    pipeline = pipeline.trim();
    if (pipeline.consume_front("builtin.module("))
      pipeline.consume_back(")");
    auto manager =
        PassManager::on<ModuleOp>(&context, PassManager::Nesting::Implicit);
    std::string cause;
    llvm::raw_string_ostream causeStream(cause);
    if (failed(parsePassPipeline(pipeline, manager, causeStream))) {
      emitError(UnknownLoc::get(&context), StringRef(cause).rtrim());
      require(failure());
    }
    nb::gil_scoped_release unlocked;
    require(manager.run(target));
  }

  void record(Diagnostic &diagnostic) {
    bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
    json::Object entry{{"severity", isError ? "error" : "note"},
                       {"cause", json::fixUTF8(diagnostic.str())},
                       {"kind", qdq::nameOf(qdq::Fault::Invalid)},
                       {"file", name}};
    // As `report` writes them.
    for (auto [key, item] :
         llvm::zip(std::array{"kind", "op"}, diagnostic.getMetadata()))
      entry[key] = item.getAsString().str();
    LocationAttr location = diagnostic.getLocation();
    if (auto place = location.findInstanceOf<FileLineColLoc>()) {
      entry["file"] = json::fixUTF8(place.getFilename());
      entry["line"] = place.getLine();
      entry["column"] = place.getColumn();
    }
    if (auto named = location.findInstanceOf<NameLoc>())
      entry["name"] = json::fixUTF8(named.getName());
    diagnostics.push_back(std::move(entry));
    for (Diagnostic &note : diagnostic.getNotes())
      record(note);
  }

  void require(LogicalResult result) {
    json::Array recorded = std::exchange(diagnostics, {});
    if (failed(result))
      throw Error(std::move(recorded));
  }

  nb::bytes source;
  std::string name;
  json::Array diagnostics;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

json::Object describe(const qdq::OpCosts &costs) {
  return json::Object{{"add", costs.add},
                      {"function", costs.function},
                      {"softmax", costs.softmax},
                      {"normalization", costs.normalization},
                      {"convolution", costs.convolution},
                      {"depthwise", costs.depthwise},
                      {"matmul", costs.matmul},
                      {"vector", costs.vector}};
}

/// The part of the table of targets that Python reads.
std::string describeTargets() {
  json::Array targets;
  for (const qdq::Target &target : qdq::allTargets())
    targets.push_back(
        json::Object{{"name", target.name},
                     {"has_control_flow", target.hasControlFlow},
                     {"has_gather", target.hasGather},
                     {"is_compiled_by_vela", target.isCompiledByVela},
                     {"int8_costs", describe(target.int8Costs)},
                     {"int16_costs", describe(target.int16Costs)}});
  return llvm::formatv("{0}", json::Value(std::move(targets)));
}

} // namespace

NB_MODULE(_native, m) {
  registerPasses();
  registerUpstreamPasses();
  nb::exception<Error>(m, "Error");
  m.def("targets", describeTargets);
  nb::class_<Module>(m, "Module")
      .def(nb::init<nb::bytes, std::string>(), "source"_a, "name"_a)
      .def("run", nb::overload_cast<const std::string &>(&Module::run),
           "pipeline"_a)
      .def("ports", &Module::ports, "channels_last"_a = false)
      .def("proof", &Module::proof)
      .def("text", &Module::text, "generic"_a = false, "locations"_a = false)
      .def("bytecode", &Module::bytecode);
}

} // namespace mlir::tosa_rescale
