# Builds the C test programs for ./run, which says what each is for. Run from the repository's root.
OUT := build/c-tests
CC := clang
FLAGS := @csrc/compile_flags.txt -Icsrc -MMD -pthread
BUILDS := address undefined thread plain
SOURCES := $(wildcard csrc/targets/*.c csrc/*/*.c tests/c/harness/*.c)

# With no scratch memory kept, each block is as long as was asked and a leak is a count. The
# counters guide the fuzzer.
address_CHECKS := -fsanitize=address,undefined -fno-sanitize-recover=all
address_FLAGS := -O1 -gline-tables-only -DTKI_KEPT_SCRATCH_BYTES=0
$(OUT)/address/csrc/%.o: EXTRA := -fsanitize-coverage=inline-8bit-counters,pc-table

# UBSan's checks in unrolled kernels take minutes to optimise, so kernels get them without that.
$(OUT)/address/csrc/targets/%.o: KERNEL := -fno-sanitize=undefined \
	-fno-sanitize-address-use-after-scope -fsanitize-address-outline-instrumentation
undefined_CHECKS := -fsanitize=undefined -fno-sanitize-recover=all
undefined_FLAGS := -O0 -gline-tables-only

# This build does keep scratch memory, since threads hand it to each other.
thread_CHECKS := -fsanitize=thread
thread_FLAGS := -O1 -gline-tables-only

$(OUT)/plain/tests/c/sweep/%.o: EXTRA := -march=native -fno-trapping-math

# TSan sees no access wider than 16 bytes, and so has nothing to say of the AVX kernels.
ifeq ($(shell uname -m),x86_64)
thread_LEFT_OUT := csrc/targets/avx% csrc/targets/amx% csrc/runtime/cpu.c
thread_ADDED := tests/c/plain_cpu.c
endif

ifeq ($(shell grep -c avx512vl /proc/cpuinfo),0)
SOURCES := $(filter-out csrc/targets/avx512% csrc/targets/amx%,$(SOURCES))
endif

# Kernels that are left out are never picked, and need only their names.
MISSING = $(filter-out $(shell nm --defined-only -j $^ | grep '^tki_a[vm]x'), \
	$(sort $(shell nm -u -j $^ | grep '^tki_a[vm]x')))
STAND_INS = $(MISSING:%=-Xlinker --defsym=%=tki_portable_f32)

linux_WRAPS := malloc calloc free pthread_create pthread_join pthread_mutex_init pthread_cond_init \
	tki_threads_for $(addprefix __asan_,load4 load16 store16 loadN storeN memcpy)
fuzz_WRAPS := tki_threads_for
fuzz_LINK := -fsanitize=fuzzer

define build_rule
$(OUT)/$1/%.o: %.c csrc/compile_flags.txt
	@mkdir -p $$(@D)
	$(CC) $(FLAGS) $($1_FLAGS) $($1_CHECKS) $$(EXTRA) $$(KERNEL) -c $$< -o $$@
endef

define program_rule
$(OUT)/$1/$2: $(patsubst %.c,$(OUT)/$1/%.o,$(filter-out $($1_LEFT_OUT),$(SOURCES)) \
		$($1_ADDED) $(wildcard tests/c/$2/*.c))
	$(CC) $$^ $($1_CHECKS) $($2_LINK) $($2_WRAPS:%=-Xlinker --wrap=%) $$(STAND_INS) -lm -pthread -o $$@
endef

$(foreach build,$(BUILDS),$(eval $(call build_rule,$(build))) \
	$(foreach program,portable linux fuzz sweep,$(eval $(call program_rule,$(build),$(program)))))

-include $(wildcard $(OUT)/*/csrc/*/*.d $(OUT)/*/tests/c/*.d $(OUT)/*/tests/c/*/*.d)
