; Written by `make runtime` from thread_local.c. Do not edit. c905589e674be962

%thread_local.struct.own_thread = type { %thread_local.struct.own_error, ptr }
%thread_local.struct.own_error = type { i32, [1020 x i8] }

@own_thread.own = internal thread_local global %thread_local.struct.own_thread zeroinitializer, align 8

define nonnull ptr @own_thread() local_unnamed_addr nounwind uwtable "plain" {
  %1 = tail call align 8 ptr @llvm.threadlocal.address.p0(ptr align 8 @own_thread.own)
  ret ptr %1
}

declare nonnull ptr @llvm.threadlocal.address.p0(ptr nonnull)

