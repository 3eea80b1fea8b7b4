; Written by `make runtime` from in_python.c. Do not edit. ae14b1f6e1bed81e

%in_python.struct.own_thread = type { %in_python.struct.own_error, ptr }
%in_python.struct.own_error = type { i32, [1020 x i8] }
%in_python.struct.own_any = type { i32, i32, %in_python.union.anon }
%in_python.union.anon = type { i64 }
%in_python.struct.own_caller = type { %in_python.struct.own_heap, i32, i32, i32, ptr }
%in_python.struct.own_heap = type { ptr, [65 x ptr], i64 }

@own_key = internal global i32 0, align 4
@in_python..str = private unnamed_addr constant [13 x i8] c"RuntimeError\00", align 1
@in_python..str.1 = private unnamed_addr constant [50 x i8] c"the process has no key for thread-local data left\00", align 1
@own_thread.last_resort = internal global %in_python.struct.own_thread zeroinitializer, align 8
@own_callers = internal global [64 x ptr] zeroinitializer, align 16
@in_python..str.2 = private unnamed_addr constant [36 x i8] c"there is no memory to call a kernel\00", align 1
@in_python.reltable.own_raise_in_tvm = internal unnamed_addr constant [5 x i32] [i32 trunc (i64 sub (i64 ptrtoint (ptr @in_python..str.3 to i64), i64 ptrtoint (ptr @in_python.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @in_python..str.4 to i64), i64 ptrtoint (ptr @in_python.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @in_python..str.5 to i64), i64 ptrtoint (ptr @in_python.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @in_python..str to i64), i64 ptrtoint (ptr @in_python.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @in_python..str to i64), i64 ptrtoint (ptr @in_python.reltable.own_raise_in_tvm to i64)) to i32)], align 4
@in_python..str.3 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1
@in_python..str.4 = private unnamed_addr constant [11 x i8] c"ValueError\00", align 1
@in_python..str.5 = private unnamed_addr constant [12 x i8] c"MemoryError\00", align 1

define i32 @__tvm_ffi_start(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef readnone %3) local_unnamed_addr nounwind uwtable "plain" {
  tail call void @own_open_pool()
  %5 = tail call i32 @pthread_key_create(ptr noundef nonnull @own_key, ptr noundef nonnull @free)
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %8, label %7

7:
  tail call void @TVMFFIErrorSetRaisedFromCStr(ptr noundef nonnull @in_python..str, ptr noundef nonnull @in_python..str.1)
  br label %8

8:
  %9 = phi i32 [ -1, %7 ], [ 0, %4 ]
  ret i32 %9
}

declare void @own_open_pool()

declare i32 @pthread_key_create(ptr noundef, ptr noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef)

declare extern_weak void @TVMFFIErrorSetRaisedFromCStr(ptr noundef, ptr noundef) local_unnamed_addr

define ptr @own_thread() nounwind uwtable "plain" {
  %1 = load i32, ptr @own_key, align 4
  %2 = tail call ptr @pthread_getspecific(i32 noundef %1)
  %3 = icmp eq ptr %2, null
  br i1 %3, label %4, label %10

4:
  %5 = tail call noalias dereferenceable_or_null(1032) ptr @calloc(i64 noundef 1, i64 noundef 1032)
  %6 = icmp eq ptr %5, null
  br i1 %6, label %10, label %7

7:
  %8 = load i32, ptr @own_key, align 4
  %9 = tail call i32 @pthread_setspecific(i32 noundef %8, ptr noundef nonnull %5)
  br label %10

10:
  %11 = phi ptr [ %2, %0 ], [ %5, %7 ], [ null, %4 ]
  %12 = icmp eq ptr %11, null
  %13 = select i1 %12, ptr @own_thread.last_resort, ptr %11
  ret ptr %13
}

declare ptr @pthread_getspecific(i32 noundef) local_unnamed_addr

declare noalias noundef ptr @calloc(i64 noundef, i64 noundef) local_unnamed_addr

declare i32 @pthread_setspecific(i32 noundef, ptr noundef) local_unnamed_addr

define i32 @__tvm_ffi_call(ptr nocapture noundef readnone %0, ptr noundef %1, i32 noundef %2, ptr noundef %3) local_unnamed_addr nounwind uwtable "plain" {
  %5 = tail call fastcc ptr @in_python.own_unshelve()
  %6 = icmp eq ptr %5, null
  br i1 %6, label %7, label %14

7:
  %8 = tail call noalias dereferenceable_or_null(560) ptr @calloc(i64 noundef 1, i64 noundef 560)
  %9 = icmp eq ptr %8, null
  br i1 %9, label %10, label %14

10:
  %11 = tail call fastcc ptr @in_python.own_error()
  %12 = getelementptr inbounds %in_python.struct.own_error, ptr %11, i64 0, i32 1
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 1 dereferenceable(36) %12, ptr noundef nonnull align 1 dereferenceable(36) @in_python..str.2, i64 36, i1 false)
  %13 = tail call fastcc ptr @in_python.own_error()
  store i32 2, ptr %13, align 4
  br label %39

14:
  %15 = phi ptr [ %5, %4 ], [ %8, %7 ]
  %16 = getelementptr inbounds %in_python.struct.own_any, ptr %1, i64 0, i32 2
  %17 = load i64, ptr %16, align 8
  %18 = trunc i64 %17 to i32
  %19 = getelementptr inbounds %in_python.struct.own_caller, ptr %15, i64 0, i32 1
  store i32 %18, ptr %19, align 8
  %20 = getelementptr inbounds %in_python.struct.own_any, ptr %1, i64 1, i32 2
  %21 = load i64, ptr %20, align 8
  %22 = trunc i64 %21 to i32
  %23 = getelementptr inbounds %in_python.struct.own_caller, ptr %15, i64 0, i32 2
  store i32 %22, ptr %23, align 4
  %24 = tail call fastcc ptr @in_python.own_error()
  store i32 0, ptr %24, align 4
  tail call void @own_enter(ptr noundef nonnull %15)
  %25 = getelementptr inbounds %in_python.struct.own_any, ptr %1, i64 2, i32 2
  %26 = load ptr, ptr %25, align 8
  %27 = getelementptr inbounds %in_python.struct.own_any, ptr %1, i64 3
  %28 = add nsw i32 %2, -3
  %29 = tail call i32 @TVMFFIFunctionCall(ptr noundef %26, ptr noundef nonnull %27, i32 noundef %28, ptr noundef %3)
  tail call void @own_leave(ptr noundef nonnull %15)
  tail call void @own_release_all(ptr noundef nonnull %15, i32 noundef 0)
  %30 = tail call fastcc i32 @in_python.own_shelve(ptr noundef nonnull %15)
  %31 = icmp eq i32 %30, 0
  br i1 %31, label %32, label %33

32:
  tail call void @own_clear(ptr noundef nonnull %15, i32 noundef 1)
  tail call void @free(ptr noundef nonnull %15)
  br label %33

33:
  %34 = icmp eq i32 %29, 0
  br i1 %34, label %40, label %35

35:
  %36 = tail call fastcc ptr @in_python.own_error()
  %37 = load i32, ptr %36, align 4
  %38 = icmp eq i32 %37, 0
  br i1 %38, label %40, label %39

39:
  tail call fastcc void @in_python.own_raise_in_tvm()
  br label %40

40:
  %41 = phi i32 [ %29, %35 ], [ 0, %33 ], [ -1, %39 ]
  ret i32 %41
}

define internal fastcc ptr @in_python.own_unshelve() unnamed_addr nounwind uwtable "plain" {
  br label %1

1:
  %2 = phi i64 [ 0, %0 ], [ %10, %9 ]
  %3 = getelementptr inbounds ptr, ptr @own_callers, i64 %2
  %4 = load atomic i64, ptr %3 seq_cst, align 8
  %5 = icmp eq i64 %4, 0
  br i1 %5, label %9, label %6

6:
  %7 = atomicrmw xchg ptr %3, i64 0 seq_cst, align 8
  %8 = icmp eq i64 %7, 0
  br i1 %8, label %9, label %12

9:
  %10 = add nuw nsw i64 %2, 1
  %11 = icmp eq i64 %10, 64
  br i1 %11, label %14, label %1

12:
  %13 = inttoptr i64 %7 to ptr
  br label %14

14:
  %15 = phi ptr [ %13, %12 ], [ null, %9 ]
  ret ptr %15
}

define internal fastcc ptr @in_python.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define internal fastcc void @in_python.own_raise_in_tvm() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call fastcc ptr @in_python.own_error()
  %2 = load i32, ptr %1, align 4
  %3 = sext i32 %2 to i64
  %4 = shl i64 %3, 2
  %5 = call ptr @llvm.load.relative.i64(ptr @in_python.reltable.own_raise_in_tvm, i64 %4)
  %6 = tail call fastcc ptr @in_python.own_error()
  %7 = getelementptr inbounds %in_python.struct.own_error, ptr %6, i64 0, i32 1
  tail call void @TVMFFIErrorSetRaisedFromCStr(ptr noundef %5, ptr noundef nonnull %7)
  ret void
}

declare void @own_enter(ptr noundef)

declare extern_weak i32 @TVMFFIFunctionCall(ptr noundef, ptr noundef, i32 noundef, ptr noundef) local_unnamed_addr

declare void @own_leave(ptr noundef)

declare void @own_release_all(ptr noundef, i32 noundef)

define internal fastcc i32 @in_python.own_shelve(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = ptrtoint ptr %0 to i64
  br label %6

3:
  %4 = add nuw nsw i64 %7, 1
  %5 = icmp eq i64 %4, 64
  br i1 %5, label %11, label %6

6:
  %7 = phi i64 [ 0, %1 ], [ %4, %3 ]
  %8 = getelementptr inbounds ptr, ptr @own_callers, i64 %7
  %9 = cmpxchg ptr %8, i64 0, i64 %2 seq_cst seq_cst, align 8
  %10 = extractvalue { i64, i1 } %9, 1
  br i1 %10, label %11, label %3

11:
  %12 = phi i32 [ 1, %6 ], [ 0, %3 ]
  ret i32 %12
}

declare void @own_clear(ptr noundef, i32 noundef)

define i32 @__tvm_ffi_address_of_own_thread(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_thread to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_raise(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_raise to i64), ptr %6, align 8
  ret i32 0
}

declare i32 @own_raise(ptr noundef, ptr noundef)

define i32 @__tvm_ffi_address_of_own_raise_parts(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_raise_parts to i64), ptr %6, align 8
  ret i32 0
}

declare void @own_raise_parts(ptr noundef, ptr noundef, i32 noundef)

define i32 @__tvm_ffi_address_of_own_cores(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_cores to i64), ptr %6, align 8
  ret i32 0
}

declare i32 @own_cores(ptr noundef)

define i32 @__tvm_ffi_address_of_own_memory_limit(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_memory_limit to i64), ptr %6, align 8
  ret i32 0
}

declare i64 @own_memory_limit(ptr noundef)

define i32 @__tvm_ffi_address_of_own_take(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_take to i64), ptr %6, align 8
  ret i32 0
}

declare ptr @own_take(ptr noundef, i64 noundef)

define i32 @__tvm_ffi_address_of_own_holds(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_holds to i64), ptr %6, align 8
  ret i32 0
}

declare i32 @own_holds(ptr noundef, ptr noundef)

define i32 @__tvm_ffi_address_of_own_retain(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_retain to i64), ptr %6, align 8
  ret i32 0
}

declare void @own_retain(ptr noundef)

define i32 @__tvm_ffi_address_of_own_release(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_release to i64), ptr %6, align 8
  ret i32 0
}

declare void @own_release(ptr noundef, ptr noundef)

define i32 @__tvm_ffi_address_of_own_release_all(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_release_all to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_trim(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_trim to i64), ptr %6, align 8
  ret i32 0
}

declare void @own_trim(ptr noundef)

define i32 @__tvm_ffi_address_of_own_clear(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_clear to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_enter(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_enter to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_leave(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_leave to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_open_pool(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_open_pool to i64), ptr %6, align 8
  ret i32 0
}

define i32 @__tvm_ffi_address_of_own_close_pool(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_close_pool to i64), ptr %6, align 8
  ret i32 0
}

declare void @own_close_pool()

define i32 @__tvm_ffi_address_of_own_launch(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_launch to i64), ptr %6, align 8
  ret i32 0
}

declare i32 @own_launch(ptr noundef, ptr noundef, i32 noundef)

define i32 @__tvm_ffi_address_of_own_allocate(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_allocate to i64), ptr %6, align 8
  ret i32 0
}

declare ptr @own_allocate(i32 noundef, i32 noundef, i64 noundef, i32 noundef, i32 noundef)

define i32 @__tvm_ffi_address_of_own_free(ptr nocapture noundef readnone %0, ptr nocapture noundef readnone %1, i32 noundef %2, ptr nocapture noundef writeonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i32 1, ptr %3, align 8
  %5 = getelementptr inbounds i8, ptr %3, i64 4
  store i32 0, ptr %5, align 4
  %6 = getelementptr inbounds i8, ptr %3, i64 8
  store i64 ptrtoint (ptr @own_free to i64), ptr %6, align 8
  ret i32 0
}

declare i32 @own_free(i32 noundef, i32 noundef, ptr noundef)

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

declare ptr @llvm.load.relative.i64(ptr, i64)

