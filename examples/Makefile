# Builds into the current folder. PYTHON is one that has topi-ext.
PYTHON ?= python3
VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
folder_of = $(shell "$(PYTHON)" -c "import importlib.util as u; print(u.find_spec('$(1)').submodule_search_locations[0])")
TVM = $(call folder_of,tvm)
FFI = $(call folder_of,tvm_ffi)

all: pool_boxes run_detector

roi_align.a:
	"$(PYTHON)" -m topi_ext export roi_align pooled_size=2 spatial_scale=1/4 sampling_ratio=2 \
		aligned=true --channels 1 --abi c -o $@

pool_boxes: pool_boxes.c roi_align.a
	$(CC) -I. $^ -lm -pthread -o $@

# The program names nothing in TVM's runtime, which the model needs, so the linker would drop it.
run_detector: run_detector.cc
	$(CXX) -std=c++17 -I"$(FFI)/include" $< -o $@ -Wl,--no-as-needed \
		-L"$(FFI)/lib" -ltvm_ffi -L"$(TVM)/lib" -ltvm_runtime -Wl,-rpath,"$(FFI)/lib:$(TVM)/lib"
