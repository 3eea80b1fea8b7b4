; Written by `make runtime` from tensors.c. Do not edit. 49a830327c2c5128

%tensors.struct.own_thread = type { %tensors.struct.own_error, ptr }
%tensors.struct.own_error = type { i32, [1020 x i8] }
%tensors.struct.own_tensor = type { ptr, ptr, i64, [32 x i64] }
%tensors.struct.own_model = type { %tensors.struct.own_caller, ptr, ptr, [0 x %tensors.struct.own_tensor] }
%tensors.struct.own_caller = type { %tensors.struct.own_heap, i32, i32, i32, ptr }
%tensors.struct.own_heap = type { ptr, [65 x ptr], i64 }

@tensors..str = private unnamed_addr constant [52 x i8] c"with these inputs, a tensor would have the shape %s\00", align 1
@tensors..str.1 = private unnamed_addr constant [49 x i8] c"a tensor of shape %s is too large for the memory\00", align 1
@tensors..str.2 = private unnamed_addr constant [57 x i8] c"with these inputs, %s gets a size of %lld and needs %lld\00", align 1
@tensors..str.4 = private unnamed_addr constant [3 x i8] c", \00", align 1
@tensors..str.5 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1
@tensors..str.6 = private unnamed_addr constant [8 x i8] c"%s%.40s\00", align 1
@tensors..str.7 = private unnamed_addr constant [7 x i8] c"%s%lld\00", align 1

define ptr @own_frame(i64 noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call fastcc ptr @tensors.own_caller()
  %3 = mul i64 %0, 280
  %4 = tail call ptr @own_take(ptr noundef %2, i64 noundef %3)
  ret ptr %4
}

declare ptr @own_take(ptr noundef, i64 noundef) local_unnamed_addr

define internal fastcc ptr @tensors.own_caller() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  %2 = getelementptr inbounds %tensors.struct.own_thread, ptr %1, i64 0, i32 1
  %3 = load ptr, ptr %2, align 8
  ret ptr %3
}

define i32 @own_end_frame(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call i32 @own_free(i32 noundef 0, i32 noundef 0, ptr noundef %0)
  ret i32 %2
}

declare i32 @own_free(i32 noundef, i32 noundef, ptr noundef) local_unnamed_addr

define ptr @own_data(ptr nocapture noundef readonly %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = load ptr, ptr %0, align 8
  ret ptr %2
}

define i64 @own_rank(ptr nocapture noundef readonly %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 2
  %3 = load i64, ptr %2, align 8
  ret i64 %3
}

define i64 @own_size(ptr nocapture noundef readonly %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3, i64 %1
  %4 = load i64, ptr %3, align 8
  ret i64 %4
}

define i64 @own_element(ptr nocapture noundef readonly %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds i64, ptr %0, i64 %1
  %4 = load i64, ptr %3, align 8
  ret i64 %4
}

define i32 @own_is_true(ptr nocapture noundef readonly %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = icmp sgt i64 %1, 0
  br i1 %3, label %4, label %16

4:
  %5 = phi i64 [ %11, %4 ], [ 0, %2 ]
  %6 = phi i32 [ %10, %4 ], [ 0, %2 ]
  %7 = getelementptr inbounds i8, ptr %0, i64 %5
  %8 = load i8, ptr %7, align 1
  %9 = sext i8 %8 to i32
  %10 = or i32 %6, %9
  %11 = add nuw nsw i64 %5, 1
  %12 = icmp eq i64 %11, %1
  br i1 %12, label %13, label %4

13:
  %14 = icmp ne i32 %10, 0
  %15 = zext i1 %14 to i32
  br label %16

16:
  %17 = phi i32 [ 0, %2 ], [ %15, %13 ]
  ret i32 %17
}

define i32 @own_point(ptr nocapture noundef writeonly %0, ptr noundef %1, ptr noundef readonly %2, i64 noundef %3) local_unnamed_addr nounwind uwtable "plain" {
  store ptr %1, ptr %0, align 8
  %5 = icmp eq ptr %2, null
  br i1 %5, label %6, label %9

6:
  %7 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 1
  store ptr null, ptr %7, align 8
  %8 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 2
  store i64 %3, ptr %8, align 8
  br label %16

9:
  %10 = getelementptr inbounds %tensors.struct.own_tensor, ptr %2, i64 0, i32 1
  %11 = load ptr, ptr %10, align 8
  %12 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 1
  store ptr %11, ptr %12, align 8
  %13 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 2
  store i64 %3, ptr %13, align 8
  %14 = icmp eq ptr %11, null
  br i1 %14, label %16, label %15

15:
  tail call void @own_retain(ptr noundef nonnull %11)
  br label %16

16:
  ret i32 0
}

declare void @own_retain(ptr noundef) local_unnamed_addr

define i32 @own_set_size(ptr nocapture noundef writeonly %0, i64 noundef %1, i64 noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3, i64 %1
  store i64 %2, ptr %4, align 8
  ret i32 0
}

define i32 @own_alias(ptr nocapture noundef writeonly %0, ptr noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3
  %4 = getelementptr inbounds %tensors.struct.own_tensor, ptr %1, i64 0, i32 3
  %5 = getelementptr inbounds %tensors.struct.own_tensor, ptr %1, i64 0, i32 2
  %6 = load i64, ptr %5, align 8
  %7 = shl i64 %6, 3
  tail call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 8 %3, ptr nonnull align 8 %4, i64 %7, i1 false)
  %8 = load ptr, ptr %1, align 8
  %9 = load i64, ptr %5, align 8
  %10 = tail call i32 @own_point(ptr noundef %0, ptr noundef %8, ptr noundef nonnull %1, i64 noundef %9)
  ret i32 0
}

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

define i32 @own_tensor_bytes(ptr nocapture noundef readonly %0, i64 noundef %1, ptr nocapture noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = alloca [256 x i8], align 16
  %5 = sitofp i64 %1 to double
  store i64 %1, ptr %2, align 8
  %6 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 2
  %7 = load i64, ptr %6, align 8
  %8 = icmp sgt i64 %7, 0
  br i1 %8, label %9, label %32

9:
  %10 = phi i64 [ %24, %23 ], [ %1, %3 ]
  %11 = phi i64 [ %29, %23 ], [ 0, %3 ]
  %12 = phi double [ %28, %23 ], [ %5, %3 ]
  %13 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3, i64 %11
  %14 = load i64, ptr %13, align 8
  %15 = icmp slt i64 %14, 0
  br i1 %15, label %16, label %23

16:
  %17 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3
  %18 = tail call fastcc ptr @tensors.own_error()
  %19 = getelementptr inbounds %tensors.struct.own_error, ptr %18, i64 0, i32 1
  %20 = load i64, ptr %6, align 8
  %21 = call ptr @own_shape_text(ptr noundef nonnull %4, i64 noundef %20, ptr noundef nonnull %17, ptr noundef null)
  %22 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %19, i64 noundef 1020, ptr noundef nonnull @tensors..str, ptr noundef nonnull %4)
  br label %42

23:
  %24 = mul i64 %10, %14
  store i64 %24, ptr %2, align 8
  %25 = icmp eq i64 %14, 0
  %26 = sitofp i64 %14 to double
  %27 = select i1 %25, double 1.000000e+00, double %26
  %28 = fmul double %12, %27
  %29 = add nuw nsw i64 %11, 1
  %30 = load i64, ptr %6, align 8
  %31 = icmp slt i64 %29, %30
  br i1 %31, label %9, label %32

32:
  %33 = phi double [ %5, %3 ], [ %28, %23 ]
  %34 = fcmp olt double %33, 0x43D0000000000000
  br i1 %34, label %45, label %35

35:
  %36 = tail call fastcc ptr @tensors.own_error()
  %37 = getelementptr inbounds %tensors.struct.own_error, ptr %36, i64 0, i32 1
  %38 = load i64, ptr %6, align 8
  %39 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3
  %40 = call ptr @own_shape_text(ptr noundef nonnull %4, i64 noundef %38, ptr noundef nonnull %39, ptr noundef null)
  %41 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %37, i64 noundef 1020, ptr noundef nonnull @tensors..str.1, ptr noundef nonnull %4)
  br label %42

42:
  %43 = phi i32 [ 2, %35 ], [ 1, %16 ]
  %44 = call fastcc ptr @tensors.own_error()
  store i32 %43, ptr %44, align 4
  br label %45

45:
  %46 = phi i32 [ 0, %32 ], [ %43, %42 ]
  ret i32 %46
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

define internal fastcc ptr @tensors.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define ptr @own_shape_text(ptr noundef returned writeonly %0, i64 noundef %1, ptr nocapture noundef readonly %2, ptr noundef readonly %3) local_unnamed_addr nounwind uwtable "plain" {
  store i16 40, ptr %0, align 1
  %5 = icmp sgt i64 %1, 0
  br i1 %5, label %6, label %36

6:
  %7 = icmp eq ptr %3, null
  br label %8

8:
  %9 = phi i32 [ 1, %6 ], [ %29, %27 ]
  %10 = phi i64 [ 0, %6 ], [ %30, %27 ]
  %11 = icmp eq i64 %10, 0
  %12 = select i1 %11, ptr @tensors..str.5, ptr @tensors..str.4
  br i1 %7, label %21, label %13

13:
  %14 = getelementptr inbounds ptr, ptr %3, i64 %10
  %15 = load ptr, ptr %14, align 8
  %16 = icmp eq ptr %15, null
  br i1 %16, label %21, label %17

17:
  %18 = sext i32 %9 to i64
  %19 = getelementptr inbounds i8, ptr %0, i64 %18
  %20 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %19, i64 noundef 50, ptr noundef nonnull @tensors..str.6, ptr noundef nonnull %12, ptr noundef nonnull %15)
  br label %27

21:
  %22 = sext i32 %9 to i64
  %23 = getelementptr inbounds i8, ptr %0, i64 %22
  %24 = getelementptr inbounds i64, ptr %2, i64 %10
  %25 = load i64, ptr %24, align 8
  %26 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %23, i64 noundef 50, ptr noundef nonnull @tensors..str.7, ptr noundef nonnull %12, i64 noundef %25)
  br label %27

27:
  %28 = phi i32 [ %20, %17 ], [ %26, %21 ]
  %29 = add nsw i32 %28, %9
  %30 = add nuw nsw i64 %10, 1
  %31 = icmp slt i64 %30, %1
  %32 = icmp slt i32 %29, 200
  %33 = select i1 %31, i1 %32, i1 false
  br i1 %33, label %8, label %34

34:
  %35 = sext i32 %29 to i64
  br label %36

36:
  %37 = phi i64 [ 1, %4 ], [ %35, %34 ]
  %38 = getelementptr inbounds i8, ptr %0, i64 %37
  store i16 41, ptr %38, align 1
  ret ptr %0
}

define i32 @own_reserve(ptr nocapture noundef %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = alloca i64, align 8
  %4 = alloca [256 x i8], align 16
  %5 = call i32 @own_tensor_bytes(ptr noundef %0, i64 noundef %1, ptr noundef nonnull %3)
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %7, label %22

7:
  %8 = tail call fastcc ptr @tensors.own_caller()
  %9 = load i64, ptr %3, align 8
  %10 = tail call ptr @own_take(ptr noundef %8, i64 noundef %9)
  %11 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 1
  store ptr %10, ptr %11, align 8
  store ptr %10, ptr %0, align 8
  %12 = icmp eq ptr %10, null
  br i1 %12, label %13, label %22

13:
  %14 = tail call fastcc ptr @tensors.own_error()
  %15 = getelementptr inbounds %tensors.struct.own_error, ptr %14, i64 0, i32 1
  %16 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 2
  %17 = load i64, ptr %16, align 8
  %18 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 3
  %19 = call ptr @own_shape_text(ptr noundef nonnull %4, i64 noundef %17, ptr noundef nonnull %18, ptr noundef null)
  %20 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %15, i64 noundef 1020, ptr noundef nonnull @tensors..str.1, ptr noundef nonnull %4)
  %21 = call fastcc ptr @tensors.own_error()
  store i32 2, ptr %21, align 4
  br label %22

22:
  %23 = phi i32 [ 2, %13 ], [ -1, %2 ], [ 0, %7 ]
  ret i32 %23
}

define i32 @own_drop(ptr nocapture noundef readonly %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %tensors.struct.own_tensor, ptr %0, i64 0, i32 1
  %3 = load ptr, ptr %2, align 8
  %4 = icmp eq ptr %3, null
  br i1 %4, label %8, label %5

5:
  %6 = tail call fastcc ptr @tensors.own_caller()
  %7 = load ptr, ptr %2, align 8
  tail call void @own_release(ptr noundef %6, ptr noundef %7)
  br label %8

8:
  ret i32 0
}

declare void @own_release(ptr noundef, ptr noundef) local_unnamed_addr

define i32 @own_expect(i64 noundef %0, i64 noundef %1, ptr noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = icmp eq i64 %0, %1
  br i1 %4, label %10, label %5

5:
  %6 = tail call fastcc ptr @tensors.own_error()
  %7 = getelementptr inbounds %tensors.struct.own_error, ptr %6, i64 0, i32 1
  %8 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %7, i64 noundef 1020, ptr noundef nonnull @tensors..str.2, ptr noundef %2, i64 noundef %0, i64 noundef %1)
  %9 = tail call fastcc ptr @tensors.own_error()
  store i32 1, ptr %9, align 4
  br label %10

10:
  %11 = phi i32 [ 1, %5 ], [ 0, %3 ]
  ret i32 %11
}

define i32 @own_step_done(i64 noundef %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = tail call fastcc ptr @tensors.own_caller()
  %4 = getelementptr inbounds %tensors.struct.own_model, ptr %3, i64 0, i32 2
  %5 = load ptr, ptr %4, align 8
  %6 = icmp eq ptr %5, null
  br i1 %6, label %8, label %7

7:
  tail call void %5(i64 noundef %0, i64 noundef %1)
  br label %8

8:
  ret i32 0
}

declare ptr @own_thread() local_unnamed_addr

