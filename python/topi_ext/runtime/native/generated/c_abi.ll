; Written by `make runtime` from c_abi.c. Do not edit. b63b19e01f46e86d

%c_abi.struct.own_description = type { ptr, i64, i64, ptr, ptr, ptr, i64, i64, i64 }
%c_abi.struct.own_error = type { i32, [1020 x i8] }
%c_abi.struct.own_model = type { %c_abi.struct.own_caller, ptr, ptr, [0 x %c_abi.struct.own_tensor] }
%c_abi.struct.own_caller = type { %c_abi.struct.own_heap, i32, i32, i32, ptr }
%c_abi.struct.own_heap = type { ptr, [65 x ptr], i64 }
%c_abi.struct.own_tensor = type { ptr, ptr, i64, [32 x i64] }
%c_abi.struct.topi_ext_tensor = type { ptr, i64, [8 x i64] }
%c_abi.struct.own_port = type { ptr, ptr, i64, ptr, ptr, i64, i64 }

@own_description = external local_unnamed_addr constant %c_abi.struct.own_description, align 8
@c_abi..str = private unnamed_addr constant [58 x i8] c"the detector, the inputs and the outputs must not be NULL\00", align 1
@c_abi..str.1 = private unnamed_addr constant [46 x i8] c"the rank of %s must be from 0 to %d, got %lld\00", align 1
@c_abi..str.2 = private unnamed_addr constant [32 x i8] c"an output has more than %d axes\00", align 1

define ptr @NAME_create(i32 noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call ptr @own_new_model(i32 noundef %0, ptr noundef null)
  ret ptr %2
}

declare ptr @own_new_model(i32 noundef, ptr noundef) local_unnamed_addr

define void @NAME_destroy(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  tail call void @own_delete_model(ptr noundef %0)
  ret void
}

declare void @own_delete_model(ptr noundef) local_unnamed_addr

define nonnull ptr @NAME_error() local_unnamed_addr nounwind uwtable "plain" {
  %1 = tail call fastcc ptr @c_abi.own_error()
  %2 = getelementptr inbounds %c_abi.struct.own_error, ptr %1, i64 0, i32 1
  ret ptr %2
}

define internal fastcc ptr @c_abi.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define i32 @NAME_run(ptr noundef %0, ptr noundef readonly %1, ptr noundef writeonly %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = icmp ne ptr %0, null
  %5 = icmp ne ptr %2, null
  %6 = and i1 %4, %5
  br i1 %6, label %7, label %12

7:
  %8 = icmp eq ptr %1, null
  %9 = load i64, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %10 = icmp ne i64 %9, 0
  %11 = select i1 %8, i1 %10, i1 false
  br i1 %11, label %12, label %15

12:
  %13 = tail call fastcc ptr @c_abi.own_error()
  %14 = getelementptr inbounds %c_abi.struct.own_error, ptr %13, i64 0, i32 1
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 1 dereferenceable(58) %14, ptr noundef nonnull align 1 dereferenceable(58) @c_abi..str, i64 58, i1 false)
  br label %70

15:
  %16 = getelementptr inbounds %c_abi.struct.own_model, ptr %0, i64 0, i32 3
  %17 = icmp sgt i64 %9, 0
  br i1 %17, label %18, label %42

18:
  %19 = phi i64 [ %39, %32 ], [ 0, %15 ]
  %20 = phi ptr [ %40, %32 ], [ %16, %15 ]
  %21 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %1, i64 %19, i32 1
  %22 = load i64, ptr %21, align 8
  %23 = icmp ugt i64 %22, 8
  br i1 %23, label %24, label %32

24:
  %25 = tail call fastcc ptr @c_abi.own_error()
  %26 = getelementptr inbounds %c_abi.struct.own_error, ptr %25, i64 0, i32 1
  %27 = load ptr, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %28 = getelementptr inbounds %c_abi.struct.own_port, ptr %27, i64 %19
  %29 = load ptr, ptr %28, align 8
  %30 = load i64, ptr %21, align 8
  %31 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %26, i64 noundef 1020, ptr noundef nonnull @c_abi..str.1, ptr noundef %29, i32 noundef 8, i64 noundef %30)
  br label %70

32:
  %33 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %1, i64 %19
  %34 = load ptr, ptr %33, align 8
  store ptr %34, ptr %20, align 8
  %35 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %20, i64 0, i32 2
  store i64 %22, ptr %35, align 8
  %36 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %20, i64 0, i32 3
  %37 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %1, i64 %19, i32 2
  %38 = shl nuw nsw i64 %22, 3
  tail call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 8 %36, ptr nonnull align 8 %37, i64 %38, i1 false)
  %39 = add nuw nsw i64 %19, 1
  %40 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %20, i64 1
  %41 = icmp eq i64 %39, %9
  br i1 %41, label %42, label %18

42:
  %43 = phi ptr [ %16, %15 ], [ %40, %32 ]
  %44 = tail call i32 @own_run_model(ptr noundef nonnull %0)
  %45 = load i64, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %46 = mul i64 %45, 80
  tail call void @llvm.memset.p0.i64(ptr nonnull align 8 %2, i8 0, i64 %46, i1 false)
  %47 = icmp eq i32 %44, 0
  %48 = icmp sgt i64 %45, 0
  %49 = select i1 %48, i1 %47, i1 false
  br i1 %49, label %50, label %72

50:
  %51 = phi i64 [ %67, %60 ], [ 0, %42 ]
  %52 = phi ptr [ %68, %60 ], [ %43, %42 ]
  %53 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %52, i64 0, i32 2
  %54 = load i64, ptr %53, align 8
  %55 = icmp sgt i64 %54, 8
  br i1 %55, label %56, label %60

56:
  %57 = tail call fastcc ptr @c_abi.own_error()
  %58 = getelementptr inbounds %c_abi.struct.own_error, ptr %57, i64 0, i32 1
  %59 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %58, i64 noundef 1020, ptr noundef nonnull @c_abi..str.2, i32 noundef 8)
  br label %70

60:
  %61 = load ptr, ptr %52, align 8
  %62 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %2, i64 %51
  store ptr %61, ptr %62, align 8
  %63 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %2, i64 %51, i32 1
  store i64 %54, ptr %63, align 8
  %64 = getelementptr inbounds %c_abi.struct.topi_ext_tensor, ptr %2, i64 %51, i32 2
  %65 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %52, i64 0, i32 3
  %66 = shl i64 %54, 3
  tail call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 8 %64, ptr nonnull align 8 %65, i64 %66, i1 false)
  %67 = add nuw nsw i64 %51, 1
  %68 = getelementptr inbounds %c_abi.struct.own_tensor, ptr %52, i64 1
  %69 = icmp slt i64 %67, %45
  br i1 %69, label %50, label %72

70:
  %71 = tail call fastcc ptr @c_abi.own_error()
  store i32 1, ptr %71, align 4
  br label %72

72:
  %73 = phi i32 [ %44, %42 ], [ 1, %70 ], [ 0, %60 ]
  ret i32 %73
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

declare i32 @own_run_model(ptr noundef) local_unnamed_addr

declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg)

define ptr @NAME_input(i32 noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = icmp sgt i32 %0, -1
  br i1 %2, label %3, label %10

3:
  %4 = zext i32 %0 to i64
  %5 = load i64, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %6 = icmp sgt i64 %5, %4
  br i1 %6, label %7, label %10

7:
  %8 = load ptr, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %9 = getelementptr inbounds %c_abi.struct.own_port, ptr %8, i64 %4
  br label %10

10:
  %11 = phi ptr [ %9, %7 ], [ null, %3 ], [ null, %1 ]
  ret ptr %11
}

define ptr @NAME_output(i32 noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = load ptr, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %3 = load i64, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %4 = getelementptr inbounds %c_abi.struct.own_port, ptr %2, i64 %3
  %5 = icmp sgt i32 %0, -1
  %6 = zext i32 %0 to i64
  %7 = load i64, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %8 = icmp sgt i64 %7, %6
  %9 = getelementptr inbounds %c_abi.struct.own_port, ptr %4, i64 %6
  %10 = select i1 %5, i1 %8, i1 false
  %11 = select i1 %10, ptr %9, ptr null
  ret ptr %11
}

define ptr @NAME_metadata_key(i32 noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = load ptr, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 4), align 8
  %3 = load ptr, ptr %2, align 8
  %4 = icmp eq ptr %3, null
  %5 = icmp eq i32 %0, 0
  %6 = or i1 %4, %5
  br i1 %6, label %16, label %7

7:
  %8 = phi ptr [ %11, %7 ], [ %2, %1 ]
  %9 = phi i32 [ %10, %7 ], [ %0, %1 ]
  %10 = add nsw i32 %9, -1
  %11 = getelementptr inbounds ptr, ptr %8, i64 2
  %12 = load ptr, ptr %11, align 8
  %13 = icmp eq ptr %12, null
  %14 = icmp eq i32 %10, 0
  %15 = select i1 %13, i1 true, i1 %14
  br i1 %15, label %16, label %7

16:
  %17 = phi ptr [ %3, %1 ], [ %12, %7 ]
  ret ptr %17
}

define ptr @NAME_metadata(ptr noundef readonly %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = icmp eq ptr %0, null
  br i1 %2, label %19, label %3

3:
  %4 = load ptr, ptr getelementptr inbounds (%c_abi.struct.own_description, ptr @own_description, i64 0, i32 4), align 8
  %5 = load ptr, ptr %4, align 8
  %6 = icmp eq ptr %5, null
  br i1 %6, label %19, label %7

7:
  %8 = phi ptr [ %17, %15 ], [ %5, %3 ]
  %9 = phi ptr [ %16, %15 ], [ %4, %3 ]
  %10 = tail call i32 @strcmp(ptr noundef nonnull dereferenceable(1) %8, ptr noundef nonnull dereferenceable(1) %0)
  %11 = icmp eq i32 %10, 0
  br i1 %11, label %12, label %15

12:
  %13 = getelementptr inbounds ptr, ptr %9, i64 1
  %14 = load ptr, ptr %13, align 8
  br label %19

15:
  %16 = getelementptr inbounds ptr, ptr %9, i64 2
  %17 = load ptr, ptr %16, align 8
  %18 = icmp eq ptr %17, null
  br i1 %18, label %19, label %7

19:
  %20 = phi ptr [ %14, %12 ], [ null, %1 ], [ null, %3 ], [ null, %15 ]
  ret ptr %20
}

declare i32 @strcmp(ptr nocapture noundef, ptr nocapture noundef) local_unnamed_addr

declare ptr @own_thread() local_unnamed_addr

