; Written by `make runtime` from tvm_abi.c. Do not edit. 8f38f00d035859f5

%tvm_abi.struct.own_description = type { ptr, i64, i64, ptr, ptr, ptr, i64, i64, i64 }
%tvm_abi.struct.anon = type { ptr, i64 }
%tvm_abi.struct.own_error = type { i32, [1020 x i8] }
%tvm_abi.struct.own_model = type { %tvm_abi.struct.own_caller, ptr, ptr, [0 x %tvm_abi.struct.own_tensor] }
%tvm_abi.struct.own_caller = type { %tvm_abi.struct.own_heap, i32, i32, i32, ptr }
%tvm_abi.struct.own_heap = type { ptr, [65 x ptr], i64 }
%tvm_abi.struct.own_tensor = type { ptr, ptr, i64, [32 x i64] }
%tvm_abi.struct.own_any = type { i32, i32, %tvm_abi.union.anon }
%tvm_abi.union.anon = type { i64 }
%tvm_abi.struct.own_port = type { ptr, ptr, i64, ptr, ptr, i64, i64 }
%tvm_abi.struct.own_dltensor = type { ptr, i32, i32, i32, i8, i8, i16, ptr, ptr, i64 }
%tvm_abi.struct.own_result = type { %tvm_abi.struct.own_dltensor, ptr, ptr, [32 x i64], [0 x i8] }

@own_models = internal global [64 x ptr] zeroinitializer, align 16
@own_description = external local_unnamed_addr constant %tvm_abi.struct.own_description, align 8
@tvm_abi..str = private unnamed_addr constant [32 x i8] c"the model has %d inputs, got %d\00", align 1
@tvm_abi..str.1 = private unnamed_addr constant [16 x i8] c"TVM_NUM_THREADS\00", align 1
@tvm_abi.reltable.own_raise_in_tvm = internal unnamed_addr constant [5 x i32] [i32 trunc (i64 sub (i64 ptrtoint (ptr @tvm_abi..str.2 to i64), i64 ptrtoint (ptr @tvm_abi.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @tvm_abi..str.3 to i64), i64 ptrtoint (ptr @tvm_abi.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @tvm_abi..str.4 to i64), i64 ptrtoint (ptr @tvm_abi.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @tvm_abi..str.5 to i64), i64 ptrtoint (ptr @tvm_abi.reltable.own_raise_in_tvm to i64)) to i32), i32 trunc (i64 sub (i64 ptrtoint (ptr @tvm_abi..str.5 to i64), i64 ptrtoint (ptr @tvm_abi.reltable.own_raise_in_tvm to i64)) to i32)], align 4
@tvm_abi..str.2 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1
@tvm_abi..str.3 = private unnamed_addr constant [11 x i8] c"ValueError\00", align 1
@tvm_abi..str.4 = private unnamed_addr constant [12 x i8] c"MemoryError\00", align 1
@tvm_abi..str.5 = private unnamed_addr constant [13 x i8] c"RuntimeError\00", align 1
@tvm_abi..str.6 = private unnamed_addr constant [34 x i8] c"%s must be a %s tensor on the CPU\00", align 1
@tvm_abi..str.7 = private unnamed_addr constant [22 x i8] c"%s must be contiguous\00", align 1
@tvm_abi..str.8 = private unnamed_addr constant [10 x i8] c"ffi.Array\00", align 1
@tvm_abi.__const.own_write_outputs.name = private unnamed_addr constant %tvm_abi.struct.anon { ptr @tvm_abi..str.8, i64 9 }, align 8
@tvm_abi..str.9 = private unnamed_addr constant [26 x i8] c"there is no memory for %s\00", align 1
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 65535, ptr @tvm_abi.own_unload, ptr null }]

define internal void @tvm_abi.own_unload() nounwind uwtable "plain" {
  %1 = tail call fastcc ptr @tvm_abi.own_unshelve()
  %2 = icmp eq ptr %1, null
  br i1 %2, label %7, label %3

3:
  %4 = phi ptr [ %5, %3 ], [ %1, %0 ]
  tail call void @own_delete_model(ptr noundef nonnull %4)
  %5 = tail call fastcc ptr @tvm_abi.own_unshelve()
  %6 = icmp eq ptr %5, null
  br i1 %6, label %7, label %3

7:
  ret void
}

define internal fastcc ptr @tvm_abi.own_unshelve() unnamed_addr nounwind uwtable "plain" {
  br label %1

1:
  %2 = phi i64 [ 0, %0 ], [ %10, %9 ]
  %3 = getelementptr inbounds ptr, ptr @own_models, i64 %2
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

declare void @own_delete_model(ptr noundef) local_unnamed_addr

define i32 @__tvm_ffi_topi_ext_run(ptr nocapture noundef readnone %0, ptr nocapture noundef readonly %1, i32 noundef %2, ptr noundef %3) local_unnamed_addr nounwind uwtable "plain" {
  %5 = sext i32 %2 to i64
  %6 = load i64, ptr getelementptr inbounds (%tvm_abi.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %7 = icmp eq i64 %6, %5
  br i1 %7, label %14, label %8

8:
  %9 = tail call fastcc ptr @tvm_abi.own_error()
  %10 = getelementptr inbounds %tvm_abi.struct.own_error, ptr %9, i64 0, i32 1
  %11 = trunc i64 %6 to i32
  %12 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %10, i64 noundef 1020, ptr noundef nonnull @tvm_abi..str, i32 noundef %11, i32 noundef %2)
  %13 = tail call fastcc ptr @tvm_abi.own_error()
  store i32 1, ptr %13, align 4
  tail call fastcc void @tvm_abi.own_raise_in_tvm()
  br label %55

14:
  %15 = tail call fastcc ptr @tvm_abi.own_unshelve()
  %16 = tail call ptr @getenv(ptr noundef nonnull @tvm_abi..str.1)
  %17 = icmp eq ptr %15, null
  br i1 %17, label %18, label %26

18:
  %19 = icmp eq ptr %16, null
  br i1 %19, label %22, label %20

20:
  %21 = tail call i32 @atoi(ptr nocapture noundef %16)
  br label %22

22:
  %23 = phi i32 [ %21, %20 ], [ 0, %18 ]
  %24 = tail call ptr @own_new_model(i32 noundef %23, ptr noundef null)
  %25 = icmp eq ptr %24, null
  br i1 %25, label %32, label %26

26:
  %27 = phi ptr [ %24, %22 ], [ %15, %14 ]
  %28 = icmp sgt i32 %2, 0
  br i1 %28, label %29, label %44

29:
  %30 = load ptr, ptr getelementptr inbounds (%tvm_abi.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %31 = getelementptr inbounds %tvm_abi.struct.own_model, ptr %27, i64 0, i32 3
  br label %33

32:
  tail call fastcc void @tvm_abi.own_raise_in_tvm()
  br label %55

33:
  %34 = phi i64 [ 0, %29 ], [ %39, %33 ]
  %35 = getelementptr inbounds %tvm_abi.struct.own_any, ptr %1, i64 %34
  %36 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %30, i64 %34
  %37 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %31, i64 %34
  %38 = tail call fastcc i32 @tvm_abi.own_read_input(ptr noundef %35, ptr noundef %36, ptr noundef nonnull %37)
  %39 = add nuw nsw i64 %34, 1
  %40 = icmp slt i64 %39, %5
  %41 = icmp eq i32 %38, 0
  %42 = select i1 %40, i1 %41, i1 false
  br i1 %42, label %33, label %43

43:
  br i1 %41, label %44, label %47

44:
  %45 = tail call i32 @own_run_model(ptr noundef nonnull %27)
  %46 = icmp eq i32 %45, 0
  br i1 %46, label %48, label %47

47:
  tail call fastcc void @tvm_abi.own_raise_in_tvm()
  br label %50

48:
  %49 = tail call fastcc i32 @tvm_abi.own_write_outputs(ptr noundef nonnull %27, ptr noundef %3)
  br label %50

50:
  %51 = phi i32 [ -1, %47 ], [ %49, %48 ]
  %52 = tail call fastcc i32 @tvm_abi.own_shelve(ptr noundef nonnull %27)
  %53 = icmp eq i32 %52, 0
  br i1 %53, label %54, label %55

54:
  tail call void @own_delete_model(ptr noundef nonnull %27)
  br label %55

55:
  %56 = phi i32 [ -1, %8 ], [ -1, %32 ], [ %51, %54 ], [ %51, %50 ]
  ret i32 %56
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

define internal fastcc ptr @tvm_abi.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define internal fastcc void @tvm_abi.own_raise_in_tvm() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call fastcc ptr @tvm_abi.own_error()
  %2 = load i32, ptr %1, align 4
  %3 = sext i32 %2 to i64
  %4 = shl i64 %3, 2
  %5 = call ptr @llvm.load.relative.i64(ptr @tvm_abi.reltable.own_raise_in_tvm, i64 %4)
  %6 = tail call fastcc ptr @tvm_abi.own_error()
  %7 = getelementptr inbounds %tvm_abi.struct.own_error, ptr %6, i64 0, i32 1
  tail call void @TVMFFIErrorSetRaisedFromCStr(ptr noundef %5, ptr noundef nonnull %7)
  ret void
}

declare noundef ptr @getenv(ptr nocapture noundef) local_unnamed_addr

declare ptr @own_new_model(i32 noundef, ptr noundef) local_unnamed_addr

declare i32 @atoi(ptr noundef nonnull) local_unnamed_addr

define internal fastcc i32 @tvm_abi.own_read_input(ptr nocapture noundef readonly %0, ptr nocapture noundef readonly %1, ptr nocapture noundef writeonly %2) unnamed_addr nounwind uwtable "plain" {
  %4 = load i32, ptr %0, align 8
  %5 = icmp eq i32 %4, 70
  %6 = select i1 %5, i64 24, i64 0
  %7 = getelementptr inbounds %tvm_abi.struct.own_any, ptr %0, i64 0, i32 2
  %8 = load ptr, ptr %7, align 8
  %9 = getelementptr inbounds i8, ptr %8, i64 %6
  switch i32 %4, label %46 [
    i32 70, label %10
    i32 7, label %10
  ]

10:
  %11 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 1
  %12 = load i32, ptr %11, align 8
  %13 = icmp eq i32 %12, 1
  br i1 %13, label %14, label %46

14:
  %15 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 4
  %16 = load i8, ptr %15, align 4
  %17 = zext i8 %16 to i64
  %18 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %1, i64 0, i32 6
  %19 = load i64, ptr %18, align 8
  %20 = icmp eq i64 %19, %17
  br i1 %20, label %21, label %46

21:
  %22 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 5
  %23 = load i8, ptr %22, align 1
  %24 = zext i8 %23 to i64
  %25 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %1, i64 0, i32 5
  %26 = load i64, ptr %25, align 8
  %27 = shl nsw i64 %26, 3
  %28 = icmp eq i64 %27, %24
  br i1 %28, label %29, label %46

29:
  %30 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 6
  %31 = load i16, ptr %30, align 2
  %32 = icmp eq i16 %31, 1
  br i1 %32, label %33, label %46

33:
  %34 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 3
  %35 = load i32, ptr %34, align 8
  %36 = icmp sgt i32 %35, 32
  br i1 %36, label %46, label %37

37:
  %38 = icmp sgt i32 %35, 0
  br i1 %38, label %39, label %86

39:
  %40 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 8
  %41 = load ptr, ptr %40, align 8
  %42 = icmp eq ptr %41, null
  %43 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 7
  %44 = load ptr, ptr %43, align 8
  %45 = zext i32 %35 to i64
  br label %54

46:
  %47 = tail call fastcc ptr @tvm_abi.own_error()
  %48 = getelementptr inbounds %tvm_abi.struct.own_error, ptr %47, i64 0, i32 1
  %49 = load ptr, ptr %1, align 8
  %50 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %1, i64 0, i32 1
  %51 = load ptr, ptr %50, align 8
  %52 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %48, i64 noundef 1020, ptr noundef nonnull @tvm_abi..str.6, ptr noundef %49, ptr noundef %51)
  %53 = tail call fastcc ptr @tvm_abi.own_error()
  store i32 1, ptr %53, align 4
  br label %93

54:
  %55 = phi i64 [ %45, %39 ], [ %58, %68 ]
  %56 = phi i32 [ 1, %39 ], [ %72, %68 ]
  %57 = phi i64 [ 1, %39 ], [ %74, %68 ]
  %58 = add nsw i64 %55, -1
  %59 = and i64 %58, 4294967295
  %60 = getelementptr inbounds i64, ptr %44, i64 %59
  %61 = load i64, ptr %60, align 8
  br i1 %42, label %68, label %62

62:
  %63 = icmp eq i64 %61, 1
  br i1 %63, label %68, label %64

64:
  %65 = getelementptr inbounds i64, ptr %41, i64 %59
  %66 = load i64, ptr %65, align 8
  %67 = icmp eq i64 %66, %57
  br label %68

68:
  %69 = phi i64 [ %61, %64 ], [ 1, %62 ], [ %61, %54 ]
  %70 = phi i1 [ %67, %64 ], [ true, %62 ], [ true, %54 ]
  %71 = zext i1 %70 to i32
  %72 = and i32 %56, %71
  %73 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %2, i64 0, i32 3, i64 %59
  store i64 %69, ptr %73, align 8
  %74 = mul nsw i64 %69, %57
  %75 = icmp ugt i64 %55, 1
  br i1 %75, label %54, label %76

76:
  %77 = icmp eq i64 %74, 0
  %78 = icmp ne i32 %72, 0
  %79 = select i1 %77, i1 true, i1 %78
  br i1 %79, label %86, label %80

80:
  %81 = tail call fastcc ptr @tvm_abi.own_error()
  %82 = getelementptr inbounds %tvm_abi.struct.own_error, ptr %81, i64 0, i32 1
  %83 = load ptr, ptr %1, align 8
  %84 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %82, i64 noundef 1020, ptr noundef nonnull @tvm_abi..str.7, ptr noundef %83)
  %85 = tail call fastcc ptr @tvm_abi.own_error()
  store i32 1, ptr %85, align 4
  br label %93

86:
  %87 = load ptr, ptr %9, align 8
  %88 = getelementptr inbounds %tvm_abi.struct.own_dltensor, ptr %9, i64 0, i32 9
  %89 = load i64, ptr %88, align 8
  %90 = getelementptr inbounds i8, ptr %87, i64 %89
  store ptr %90, ptr %2, align 8
  %91 = sext i32 %35 to i64
  %92 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %2, i64 0, i32 2
  store i64 %91, ptr %92, align 8
  br label %93

93:
  %94 = phi i32 [ 1, %46 ], [ 0, %86 ], [ 1, %80 ]
  ret i32 %94
}

declare i32 @own_run_model(ptr noundef) local_unnamed_addr

define internal fastcc i32 @tvm_abi.own_write_outputs(ptr noundef %0, ptr noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = alloca %tvm_abi.struct.anon, align 8
  %4 = alloca ptr, align 8
  %5 = load i64, ptr getelementptr inbounds (%tvm_abi.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %6 = alloca %tvm_abi.struct.own_any, i64 %5, align 16
  %7 = icmp sgt i64 %5, 0
  br i1 %7, label %8, label %25

8:
  %9 = load i64, ptr getelementptr inbounds (%tvm_abi.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %10 = getelementptr inbounds %tvm_abi.struct.own_model, ptr %0, i64 0, i32 3
  %11 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %10, i64 %9
  %12 = load ptr, ptr getelementptr inbounds (%tvm_abi.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %13 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %12, i64 %9
  br label %14

14:
  %15 = phi i64 [ 0, %8 ], [ %22, %21 ]
  %16 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %11, i64 %15
  %17 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %13, i64 %15
  %18 = getelementptr inbounds %tvm_abi.struct.own_any, ptr %6, i64 %15
  %19 = call fastcc i32 @tvm_abi.own_write_output(ptr noundef nonnull %16, ptr noundef %17, ptr noundef nonnull %18)
  %20 = icmp eq i32 %19, 0
  br i1 %20, label %21, label %24

21:
  %22 = add nuw nsw i64 %15, 1
  %23 = icmp eq i64 %22, %5
  br i1 %23, label %25, label %14

24:
  call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 8 dereferenceable(16) %3, ptr noundef nonnull align 8 dereferenceable(16) @tvm_abi.__const.own_write_outputs.name, i64 16, i1 false)
  store ptr null, ptr %4, align 8
  br label %41

25:
  %26 = phi i64 [ 0, %2 ], [ %5, %21 ]
  call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 8 dereferenceable(16) %3, ptr noundef nonnull align 8 dereferenceable(16) @tvm_abi.__const.own_write_outputs.name, i64 16, i1 false)
  store ptr null, ptr %4, align 8
  %27 = call i32 @TVMFFIFunctionGetGlobal(ptr noundef nonnull %3, ptr noundef nonnull %4)
  %28 = icmp eq i32 %27, 0
  br i1 %28, label %29, label %35

29:
  %30 = load ptr, ptr %4, align 8
  %31 = trunc i64 %5 to i32
  %32 = call i32 @TVMFFIFunctionCall(ptr noundef %30, ptr noundef nonnull %6, i32 noundef %31, ptr noundef %1)
  %33 = icmp ne i32 %32, 0
  %34 = sext i1 %33 to i32
  br label %35

35:
  %36 = phi i32 [ %34, %29 ], [ -1, %25 ]
  %37 = load ptr, ptr %4, align 8
  %38 = icmp eq ptr %37, null
  br i1 %38, label %41, label %39

39:
  %40 = call i32 @TVMFFIObjectDecRef(ptr noundef nonnull %37)
  br label %41

41:
  %42 = phi i64 [ %15, %24 ], [ %26, %39 ], [ %26, %35 ]
  %43 = phi i32 [ -1, %24 ], [ %36, %39 ], [ %36, %35 ]
  %44 = icmp eq i64 %42, 0
  br i1 %44, label %52, label %45

45:
  %46 = phi i64 [ %47, %45 ], [ %42, %41 ]
  %47 = add nsw i64 %46, -1
  %48 = getelementptr inbounds %tvm_abi.struct.own_any, ptr %6, i64 %47, i32 2
  %49 = load ptr, ptr %48, align 8
  %50 = call i32 @TVMFFIObjectDecRef(ptr noundef %49)
  %51 = icmp eq i64 %47, 0
  br i1 %51, label %52, label %45

52:
  ret i32 %43
}

define internal fastcc i32 @tvm_abi.own_shelve(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = ptrtoint ptr %0 to i64
  br label %6

3:
  %4 = add nuw nsw i64 %7, 1
  %5 = icmp eq i64 %4, 64
  br i1 %5, label %11, label %6

6:
  %7 = phi i64 [ 0, %1 ], [ %4, %3 ]
  %8 = getelementptr inbounds ptr, ptr @own_models, i64 %7
  %9 = cmpxchg ptr %8, i64 0, i64 %2 seq_cst seq_cst, align 8
  %10 = extractvalue { i64, i1 } %9, 1
  br i1 %10, label %11, label %3

11:
  %12 = phi i32 [ 1, %6 ], [ 0, %3 ]
  ret i32 %12
}

declare ptr @own_thread() local_unnamed_addr

declare extern_weak void @TVMFFIErrorSetRaisedFromCStr(ptr noundef, ptr noundef) local_unnamed_addr

define internal fastcc i32 @tvm_abi.own_write_output(ptr noundef %0, ptr nocapture noundef readonly %1, ptr noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = alloca ptr, align 8
  %5 = alloca i64, align 8
  %6 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %1, i64 0, i32 5
  %7 = load i64, ptr %6, align 8
  %8 = call i32 @own_tensor_bytes(ptr noundef %0, i64 noundef %7, ptr noundef nonnull %5)
  %9 = load i64, ptr %5, align 8
  %10 = add i64 %9, 320
  %11 = call i32 @posix_memalign(ptr noundef nonnull %4, i64 noundef 64, i64 noundef %10)
  %12 = icmp eq i32 %11, 0
  br i1 %12, label %19, label %13

13:
  %14 = call fastcc ptr @tvm_abi.own_error()
  %15 = getelementptr inbounds %tvm_abi.struct.own_error, ptr %14, i64 0, i32 1
  %16 = load ptr, ptr %1, align 8
  %17 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %15, i64 noundef 1020, ptr noundef nonnull @tvm_abi..str.9, ptr noundef %16)
  %18 = call fastcc ptr @tvm_abi.own_error()
  store i32 2, ptr %18, align 4
  call fastcc void @tvm_abi.own_raise_in_tvm()
  br label %51

19:
  %20 = load ptr, ptr %4, align 8
  %21 = getelementptr inbounds %tvm_abi.struct.own_result, ptr %20, i64 0, i32 4
  %22 = load ptr, ptr %0, align 8
  %23 = load i64, ptr %5, align 8
  call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 64 %21, ptr align 1 %22, i64 %23, i1 false)
  %24 = getelementptr inbounds %tvm_abi.struct.own_result, ptr %20, i64 0, i32 3
  %25 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %0, i64 0, i32 3
  call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 64 dereferenceable(256) %24, ptr noundef nonnull align 8 dereferenceable(256) %25, i64 256, i1 false)
  %26 = getelementptr inbounds %tvm_abi.struct.own_tensor, ptr %0, i64 0, i32 2
  %27 = load i64, ptr %26, align 8
  %28 = trunc i64 %27 to i32
  %29 = getelementptr inbounds %tvm_abi.struct.own_port, ptr %1, i64 0, i32 6
  %30 = load i64, ptr %29, align 8
  %31 = trunc i64 %30 to i8
  %32 = load i64, ptr %6, align 8
  %33 = trunc i64 %32 to i8
  %34 = shl i8 %33, 3
  store ptr %21, ptr %20, align 64
  %35 = getelementptr inbounds i8, ptr %20, i64 8
  store i32 1, ptr %35, align 8
  %36 = getelementptr inbounds i8, ptr %20, i64 12
  store i32 0, ptr %36, align 4
  %37 = getelementptr inbounds i8, ptr %20, i64 16
  store i32 %28, ptr %37, align 16
  %38 = getelementptr inbounds i8, ptr %20, i64 20
  store i8 %31, ptr %38, align 4
  %39 = getelementptr inbounds i8, ptr %20, i64 21
  store i8 %34, ptr %39, align 1
  %40 = getelementptr inbounds i8, ptr %20, i64 22
  store i16 1, ptr %40, align 2
  %41 = getelementptr inbounds i8, ptr %20, i64 24
  store ptr %24, ptr %41, align 8
  %42 = getelementptr inbounds i8, ptr %20, i64 32
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 32 dereferenceable(16) %42, i8 0, i64 16, i1 false)
  %43 = load ptr, ptr %4, align 8
  %44 = getelementptr inbounds %tvm_abi.struct.own_result, ptr %43, i64 0, i32 2
  store ptr @free, ptr %44, align 8
  store i32 70, ptr %2, align 8
  %45 = getelementptr inbounds i8, ptr %2, i64 4
  store i32 0, ptr %45, align 4
  %46 = getelementptr inbounds i8, ptr %2, i64 8
  store i64 0, ptr %46, align 8
  %47 = call i32 @TVMFFITensorFromDLPack(ptr noundef %43, i32 noundef 0, i32 noundef 0, ptr noundef nonnull %46)
  %48 = icmp eq i32 %47, 0
  br i1 %48, label %51, label %49

49:
  %50 = load ptr, ptr %4, align 8
  call void @free(ptr noundef %50)
  br label %51

51:
  %52 = phi i32 [ -1, %13 ], [ -1, %49 ], [ 0, %19 ]
  ret i32 %52
}

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

declare extern_weak i32 @TVMFFIFunctionGetGlobal(ptr noundef, ptr noundef) local_unnamed_addr

declare extern_weak i32 @TVMFFIFunctionCall(ptr noundef, ptr noundef, i32 noundef, ptr noundef) local_unnamed_addr

declare extern_weak i32 @TVMFFIObjectDecRef(ptr noundef) local_unnamed_addr

declare i32 @own_tensor_bytes(ptr noundef, i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @posix_memalign(ptr noundef, i64 noundef, i64 noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef)

declare extern_weak i32 @TVMFFITensorFromDLPack(ptr noundef, i32 noundef, i32 noundef, ptr noundef) local_unnamed_addr

declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg)

declare ptr @llvm.load.relative.i64(ptr, i64)

