; Written by `make runtime` from model.c. Do not edit. 858229ba57bb26a1

%model.struct.own_description = type { ptr, i64, i64, ptr, ptr, ptr, i64, i64, i64 }
%model.struct.own_library = type { ptr, ptr, ptr, ptr, ptr, ptr }
%model.struct.own_error = type { i32, [1020 x i8] }
%model.struct.own_caller = type { %model.struct.own_heap, i32, i32, i32, ptr }
%model.struct.own_heap = type { ptr, [65 x ptr], i64 }
%model.struct.own_model = type { %model.struct.own_caller, ptr, ptr, [0 x %model.struct.own_tensor] }
%model.struct.own_tensor = type { ptr, ptr, i64, [32 x i64] }
%model.struct.own_port = type { ptr, ptr, i64, ptr, ptr, i64, i64 }

@model..str = private unnamed_addr constant [37 x i8] c"threads must not be negative, got %d\00", align 1
@own_description = external constant %model.struct.own_description, align 8
@model..str.1 = private unnamed_addr constant [34 x i8] c"there is no memory for a detector\00", align 1
@model..str.2 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1
@topi_ext_library_1 = weak local_unnamed_addr constant %model.struct.own_library { ptr @own_description, ptr @own_new_model, ptr @model.own_run_tensors, ptr @own_delete_model, ptr @model.own_error, ptr @own_cores }, align 8
@model.own_check_weights.are_whole = internal global i32 0, align 4
@model..str.3 = private unnamed_addr constant [49 x i8] c"the library is damaged: its weights have changed\00", align 1
@model..str.4 = private unnamed_addr constant [23 x i8] c"the data of %s is NULL\00", align 1
@model..str.5 = private unnamed_addr constant [30 x i8] c"%s must have shape %s, got %s\00", align 1

define noalias ptr @own_new_model(i32 noundef %0, ptr noundef %1) nounwind uwtable "plain" {
  %3 = icmp slt i32 %0, 0
  br i1 %3, label %4, label %9

4:
  %5 = tail call ptr @model.own_error()
  %6 = getelementptr inbounds %model.struct.own_error, ptr %5, i64 0, i32 1
  %7 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %6, i64 noundef 1020, ptr noundef nonnull @model..str, i32 noundef %0)
  %8 = tail call ptr @model.own_error()
  store i32 1, ptr %8, align 4
  br label %38

9:
  %10 = tail call i32 @own_check_cpu()
  %11 = icmp eq i32 %10, 0
  br i1 %11, label %12, label %38

12:
  %13 = icmp eq ptr %1, null
  br i1 %13, label %14, label %17

14:
  %15 = tail call fastcc i32 @model.own_check_weights()
  %16 = icmp eq i32 %15, 0
  br i1 %16, label %17, label %38

17:
  %18 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %19 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %20 = add nsw i64 %19, %18
  %21 = mul i64 %20, 280
  %22 = add i64 %21, 576
  %23 = tail call noalias ptr @calloc(i64 noundef 1, i64 noundef %22)
  %24 = icmp eq ptr %23, null
  br i1 %24, label %25, label %29

25:
  %26 = tail call ptr @model.own_error()
  %27 = getelementptr inbounds %model.struct.own_error, ptr %26, i64 0, i32 1
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 1 dereferenceable(34) %27, ptr noundef nonnull align 1 dereferenceable(34) @model..str.1, i64 34, i1 false)
  %28 = tail call ptr @model.own_error()
  store i32 2, ptr %28, align 4
  br label %38

29:
  %30 = tail call i32 @own_cores(ptr noundef nonnull @model..str.2)
  %31 = getelementptr inbounds %model.struct.own_caller, ptr %23, i64 0, i32 2
  store i32 %30, ptr %31, align 4
  %32 = icmp eq i32 %0, 0
  %33 = select i1 %32, i32 %30, i32 %0
  %34 = getelementptr inbounds %model.struct.own_caller, ptr %23, i64 0, i32 1
  store i32 %33, ptr %34, align 8
  %35 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 5), align 8
  %36 = select i1 %13, ptr %35, ptr %1
  %37 = getelementptr inbounds %model.struct.own_model, ptr %23, i64 0, i32 1
  store ptr %36, ptr %37, align 8
  tail call void @own_open_pool()
  br label %38

38:
  %39 = phi ptr [ null, %4 ], [ %23, %29 ], [ null, %25 ], [ null, %14 ], [ null, %9 ]
  ret ptr %39
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

define internal ptr @model.own_error() nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

declare i32 @own_check_cpu() local_unnamed_addr

define internal fastcc i32 @model.own_check_weights() unnamed_addr nounwind uwtable "plain" {
  %1 = load atomic i32, ptr @model.own_check_weights.are_whole seq_cst, align 4
  %2 = icmp eq i32 %1, 0
  br i1 %2, label %3, label %30

3:
  %4 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 6), align 8
  %5 = icmp eq i64 %4, 0
  br i1 %5, label %20, label %6

6:
  %7 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 5), align 8
  br label %8

8:
  %9 = phi i64 [ 0, %6 ], [ %14, %8 ]
  %10 = phi i64 [ 0, %6 ], [ %16, %8 ]
  %11 = phi i64 [ 0, %6 ], [ %15, %8 ]
  %12 = getelementptr inbounds i64, ptr %7, i64 %10
  %13 = load i64, ptr %12, align 8
  %14 = add i64 %13, %9
  %15 = add i64 %14, %11
  %16 = add nuw i64 %10, 1
  %17 = icmp eq i64 %16, %4
  br i1 %17, label %18, label %8

18:
  %19 = xor i64 %14, %15
  br label %20

20:
  %21 = phi i64 [ %19, %18 ], [ 0, %3 ]
  %22 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 7), align 8
  %23 = icmp eq i64 %21, %22
  br i1 %23, label %28, label %24

24:
  %25 = tail call ptr @model.own_error()
  %26 = getelementptr inbounds %model.struct.own_error, ptr %25, i64 0, i32 1
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 1 dereferenceable(49) %26, ptr noundef nonnull align 1 dereferenceable(49) @model..str.3, i64 49, i1 false)
  %27 = tail call ptr @model.own_error()
  store i32 4, ptr %27, align 4
  br label %30

28:
  %29 = atomicrmw xchg ptr @model.own_check_weights.are_whole, i32 1 seq_cst, align 4
  br label %30

30:
  %31 = phi i32 [ 4, %24 ], [ 0, %28 ], [ 0, %0 ]
  ret i32 %31
}

declare noalias noundef ptr @calloc(i64 noundef, i64 noundef) local_unnamed_addr

declare i32 @own_cores(ptr noundef)

declare void @own_open_pool() local_unnamed_addr

define void @own_delete_model(ptr noundef %0) nounwind uwtable "plain" {
  %2 = icmp eq ptr %0, null
  br i1 %2, label %4, label %3

3:
  tail call void @own_clear(ptr noundef nonnull %0, i32 noundef 1)
  tail call void @free(ptr noundef nonnull %0)
  tail call void @own_close_pool()
  br label %4

4:
  ret void
}

declare void @own_clear(ptr noundef, i32 noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef) local_unnamed_addr

declare void @own_close_pool() local_unnamed_addr

define i32 @own_run_model(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = alloca i32, align 4
  %3 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %4 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %5 = add nsw i64 %4, %3
  store i32 0, ptr %2, align 4
  tail call void @own_enter(ptr noundef %0)
  %6 = icmp sgt i64 %3, 0
  br i1 %6, label %7, label %15

7:
  %8 = phi i64 [ %10, %7 ], [ 0, %1 ]
  %9 = call fastcc i32 @model.own_take_input(ptr noundef %0, i64 noundef %8, ptr noundef nonnull %2)
  %10 = add nuw nsw i64 %8, 1
  %11 = icmp slt i64 %10, %3
  %12 = icmp eq i32 %9, 0
  %13 = select i1 %11, i1 %12, i1 false
  br i1 %13, label %7, label %14

14:
  br i1 %12, label %15, label %27

15:
  %16 = load i32, ptr %2, align 4
  tail call void @own_release_all(ptr noundef %0, i32 noundef %16)
  %17 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 8), align 8
  %18 = tail call ptr @own_take(ptr noundef %0, i64 noundef %17)
  %19 = icmp eq ptr %18, null
  br i1 %19, label %41, label %20

20:
  %21 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 1
  %22 = load ptr, ptr %21, align 8
  %23 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 3
  %24 = tail call i32 @own_host(ptr noundef nonnull %18, ptr noundef %22, ptr noundef nonnull %23)
  %25 = icmp ne i32 %24, 0
  %26 = zext i1 %25 to i32
  br label %27

27:
  %28 = phi i32 [ %9, %14 ], [ %26, %20 ]
  %29 = icmp sgt i64 %4, 0
  %30 = icmp eq i32 %28, 0
  %31 = select i1 %29, i1 %30, i1 false
  br i1 %31, label %32, label %39

32:
  %33 = phi i64 [ %35, %32 ], [ %3, %27 ]
  %34 = tail call fastcc i32 @model.own_keep_output(ptr noundef %0, i64 noundef %33)
  %35 = add nsw i64 %33, 1
  %36 = icmp slt i64 %35, %5
  %37 = icmp eq i32 %34, 0
  %38 = select i1 %36, i1 %37, i1 false
  br i1 %38, label %32, label %39

39:
  %40 = phi i1 [ %30, %27 ], [ %37, %32 ]
  br i1 %40, label %44, label %41

41:
  tail call void @own_release_all(ptr noundef %0, i32 noundef 0)
  tail call void @own_trim(ptr noundef %0)
  tail call void @own_leave(ptr noundef %0)
  %42 = tail call ptr @model.own_error()
  %43 = load i32, ptr %42, align 4
  br label %45

44:
  tail call void @own_trim(ptr noundef %0)
  tail call void @own_leave(ptr noundef %0)
  br label %45

45:
  %46 = phi i32 [ %43, %41 ], [ 0, %44 ]
  ret i32 %46
}

declare void @own_enter(ptr noundef) local_unnamed_addr

define internal fastcc i32 @model.own_take_input(ptr noundef %0, i64 noundef %1, ptr nocapture noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = alloca i64, align 8
  %5 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %6 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1
  %7 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 3
  %8 = getelementptr inbounds %model.struct.own_tensor, ptr %7, i64 %1
  %9 = tail call fastcc i32 @model.own_check_input(ptr noundef nonnull %7, i64 noundef %1)
  %10 = icmp eq i32 %9, 0
  br i1 %10, label %11, label %46

11:
  %12 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 5
  %13 = load i64, ptr %12, align 8
  %14 = call i32 @own_tensor_bytes(ptr noundef nonnull %8, i64 noundef %13, ptr noundef nonnull %4)
  %15 = icmp eq i32 %14, 0
  br i1 %15, label %16, label %46

16:
  %17 = load i64, ptr %4, align 8
  %18 = icmp ne i64 %17, 0
  %19 = load ptr, ptr %8, align 8
  %20 = icmp eq ptr %19, null
  %21 = select i1 %18, i1 %20, i1 false
  br i1 %21, label %22, label %28

22:
  %23 = call ptr @model.own_error()
  %24 = getelementptr inbounds %model.struct.own_error, ptr %23, i64 0, i32 1
  %25 = load ptr, ptr %6, align 8
  %26 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %24, i64 noundef 1020, ptr noundef nonnull @model..str.4, ptr noundef %25)
  %27 = call ptr @model.own_error()
  store i32 1, ptr %27, align 4
  br label %46

28:
  %29 = getelementptr inbounds %model.struct.own_tensor, ptr %7, i64 %1, i32 1
  store ptr null, ptr %29, align 8
  %30 = ptrtoint ptr %19 to i64
  %31 = load i64, ptr %12, align 8
  %32 = urem i64 %30, %31
  %33 = icmp eq i64 %32, 0
  %34 = icmp ne i64 %17, 0
  %35 = select i1 %34, i1 %33, i1 false
  br i1 %35, label %36, label %41

36:
  %37 = call i32 @own_holds(ptr noundef nonnull %0, ptr noundef %19)
  %38 = icmp eq i32 %37, 0
  br i1 %38, label %46, label %39

39:
  %40 = load i64, ptr %12, align 8
  br label %41

41:
  %42 = phi i64 [ %40, %39 ], [ %31, %28 ]
  %43 = load i32, ptr %2, align 4
  %44 = add nsw i32 %43, 1
  store i32 %44, ptr %2, align 4
  %45 = call fastcc i32 @model.own_copy(ptr noundef nonnull %8, i64 noundef %42)
  br label %46

46:
  %47 = phi i32 [ %45, %41 ], [ 1, %22 ], [ -1, %11 ], [ -1, %3 ], [ 0, %36 ]
  ret i32 %47
}

declare void @own_release_all(ptr noundef, i32 noundef) local_unnamed_addr

declare ptr @own_take(ptr noundef, i64 noundef) local_unnamed_addr

declare i32 @own_host(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr

define internal fastcc i32 @model.own_keep_output(ptr noundef %0, i64 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 3
  %4 = getelementptr inbounds %model.struct.own_tensor, ptr %3, i64 %1
  %5 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %6 = icmp sgt i64 %5, 0
  br i1 %6, label %7, label %26

7:
  %8 = load ptr, ptr %4, align 8
  %9 = getelementptr inbounds %model.struct.own_tensor, ptr %3, i64 %1, i32 1
  br label %10

10:
  %11 = phi i64 [ 0, %7 ], [ %24, %23 ]
  %12 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 3, i64 %11
  %13 = load ptr, ptr %12, align 8
  %14 = icmp eq ptr %8, %13
  br i1 %14, label %15, label %23

15:
  %16 = load ptr, ptr %9, align 8
  %17 = icmp eq ptr %16, null
  br i1 %17, label %18, label %23

18:
  %19 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %20 = getelementptr inbounds %model.struct.own_port, ptr %19, i64 %1, i32 5
  %21 = load i64, ptr %20, align 8
  %22 = tail call fastcc i32 @model.own_copy(ptr noundef nonnull %4, i64 noundef %21)
  br label %26

23:
  %24 = add nuw nsw i64 %11, 1
  %25 = icmp eq i64 %24, %5
  br i1 %25, label %26, label %10

26:
  %27 = phi i32 [ %22, %18 ], [ 0, %2 ], [ 0, %23 ]
  ret i32 %27
}

declare void @own_trim(ptr noundef) local_unnamed_addr

declare void @own_leave(ptr noundef) local_unnamed_addr

define internal i32 @model.own_run_tensors(ptr noundef %0, i32 noundef %1, ptr noundef %2, ptr nocapture noundef %3) nounwind uwtable "plain" {
  %5 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 1), align 8
  %6 = getelementptr inbounds %model.struct.own_caller, ptr %0, i64 0, i32 1
  store i32 %1, ptr %6, align 8
  %7 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 2
  store ptr %2, ptr %7, align 8
  %8 = getelementptr inbounds %model.struct.own_model, ptr %0, i64 0, i32 3
  %9 = mul i64 %5, 280
  tail call void @llvm.memcpy.p0.p0.i64(ptr nonnull align 8 %8, ptr align 8 %3, i64 %9, i1 false)
  %10 = tail call i32 @own_run_model(ptr noundef %0)
  %11 = getelementptr inbounds %model.struct.own_tensor, ptr %3, i64 %5
  %12 = getelementptr inbounds %model.struct.own_tensor, ptr %8, i64 %5
  %13 = load i64, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 2), align 8
  %14 = mul i64 %13, 280
  tail call void @llvm.memcpy.p0.p0.i64(ptr align 8 %11, ptr nonnull align 8 %12, i64 %14, i1 false)
  ret i32 %10
}

declare ptr @own_thread() local_unnamed_addr

define internal fastcc i32 @model.own_check_input(ptr noundef %0, i64 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = alloca [256 x i8], align 16
  %4 = alloca [256 x i8], align 16
  %5 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  %6 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1
  %7 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 2
  %8 = load i64, ptr %7, align 8
  %9 = icmp slt i64 %8, 0
  br i1 %9, label %14, label %10

10:
  %11 = getelementptr inbounds %model.struct.own_tensor, ptr %0, i64 %1, i32 2
  %12 = load i64, ptr %11, align 8
  %13 = icmp eq i64 %12, %8
  br i1 %13, label %14, label %40

14:
  %15 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 4
  %16 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 3
  %17 = tail call i64 @llvm.smax.i64(i64 %8, i64 0)
  br label %18

18:
  %19 = phi i64 [ 0, %14 ], [ %39, %36 ]
  %20 = icmp eq i64 %19, %17
  br i1 %20, label %56, label %21

21:
  %22 = load ptr, ptr %15, align 8
  %23 = getelementptr inbounds ptr, ptr %22, i64 %19
  %24 = load ptr, ptr %23, align 8
  %25 = getelementptr inbounds %model.struct.own_tensor, ptr %0, i64 %1, i32 3, i64 %19
  %26 = load i64, ptr %25, align 8
  %27 = icmp sgt i64 %26, -1
  br i1 %27, label %28, label %40

28:
  %29 = icmp eq ptr %24, null
  br i1 %29, label %32, label %30

30:
  %31 = tail call fastcc i64 @model.own_named_size(ptr noundef nonnull %0, ptr noundef nonnull %24)
  br label %36

32:
  %33 = load ptr, ptr %16, align 8
  %34 = getelementptr inbounds i64, ptr %33, i64 %19
  %35 = load i64, ptr %34, align 8
  br label %36

36:
  %37 = phi i64 [ %31, %30 ], [ %35, %32 ]
  %38 = icmp eq i64 %26, %37
  %39 = add nuw i64 %19, 1
  br i1 %38, label %18, label %40

40:
  %41 = tail call ptr @model.own_error()
  %42 = getelementptr inbounds %model.struct.own_error, ptr %41, i64 0, i32 1
  %43 = load ptr, ptr %6, align 8
  %44 = load i64, ptr %7, align 8
  %45 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 3
  %46 = load ptr, ptr %45, align 8
  %47 = getelementptr inbounds %model.struct.own_port, ptr %5, i64 %1, i32 4
  %48 = load ptr, ptr %47, align 8
  %49 = call ptr @own_shape_text(ptr noundef nonnull %3, i64 noundef %44, ptr noundef %46, ptr noundef %48)
  %50 = getelementptr inbounds %model.struct.own_tensor, ptr %0, i64 %1, i32 2
  %51 = load i64, ptr %50, align 8
  %52 = getelementptr inbounds %model.struct.own_tensor, ptr %0, i64 %1, i32 3
  %53 = call ptr @own_shape_text(ptr noundef nonnull %4, i64 noundef %51, ptr noundef nonnull %52, ptr noundef null)
  %54 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %42, i64 noundef 1020, ptr noundef nonnull @model..str.5, ptr noundef %43, ptr noundef %49, ptr noundef %53)
  %55 = call ptr @model.own_error()
  store i32 1, ptr %55, align 4
  br label %56

56:
  %57 = phi i32 [ 1, %40 ], [ 0, %18 ]
  ret i32 %57
}

declare i32 @own_tensor_bytes(ptr noundef, i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @own_holds(ptr noundef, ptr noundef) local_unnamed_addr

define internal fastcc i32 @model.own_copy(ptr noundef %0, i64 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = alloca i64, align 8
  %4 = load ptr, ptr %0, align 8
  %5 = call i32 @own_tensor_bytes(ptr noundef nonnull %0, i64 noundef %1, ptr noundef nonnull %3)
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %7, label %15

7:
  %8 = call i32 @own_reserve(ptr noundef nonnull %0, i64 noundef %1)
  %9 = icmp eq i32 %8, 0
  br i1 %9, label %10, label %15

10:
  %11 = load i64, ptr %3, align 8
  %12 = icmp eq i64 %11, 0
  br i1 %12, label %15, label %13

13:
  %14 = load ptr, ptr %0, align 8
  call void @llvm.memcpy.p0.p0.i64(ptr align 1 %14, ptr align 1 %4, i64 %11, i1 false)
  br label %15

15:
  %16 = phi i32 [ -1, %7 ], [ -1, %2 ], [ 0, %13 ], [ 0, %10 ]
  ret i32 %16
}

define internal fastcc i64 @model.own_named_size(ptr nocapture noundef readonly %0, ptr nocapture noundef readonly %1) unnamed_addr nounwind uwtable "plain" {
  %3 = load ptr, ptr getelementptr inbounds (%model.struct.own_description, ptr @own_description, i64 0, i32 3), align 8
  br label %4

4:
  %5 = phi ptr [ %0, %2 ], [ %29, %27 ]
  %6 = phi ptr [ %3, %2 ], [ %28, %27 ]
  %7 = getelementptr inbounds %model.struct.own_port, ptr %6, i64 0, i32 2
  %8 = load i64, ptr %7, align 8
  %9 = icmp sgt i64 %8, 0
  br i1 %9, label %10, label %27

10:
  %11 = getelementptr inbounds %model.struct.own_port, ptr %6, i64 0, i32 4
  %12 = load ptr, ptr %11, align 8
  br label %13

13:
  %14 = phi i64 [ 0, %10 ], [ %25, %24 ]
  %15 = getelementptr inbounds ptr, ptr %12, i64 %14
  %16 = load ptr, ptr %15, align 8
  %17 = icmp eq ptr %16, null
  br i1 %17, label %24, label %18

18:
  %19 = tail call i32 @strcmp(ptr noundef nonnull dereferenceable(1) %16, ptr noundef nonnull dereferenceable(1) %1)
  %20 = icmp eq i32 %19, 0
  br i1 %20, label %21, label %24

21:
  %22 = getelementptr inbounds %model.struct.own_tensor, ptr %5, i64 0, i32 3, i64 %14
  %23 = load i64, ptr %22, align 8
  ret i64 %23

24:
  %25 = add nuw nsw i64 %14, 1
  %26 = icmp eq i64 %25, %8
  br i1 %26, label %27, label %13

27:
  %28 = getelementptr inbounds %model.struct.own_port, ptr %6, i64 1
  %29 = getelementptr inbounds %model.struct.own_tensor, ptr %5, i64 1
  br label %4
}

declare ptr @own_shape_text(ptr noundef, i64 noundef, ptr noundef, ptr noundef) local_unnamed_addr

declare i32 @strcmp(ptr nocapture noundef, ptr nocapture noundef) local_unnamed_addr

declare i32 @own_reserve(ptr noundef, i64 noundef) local_unnamed_addr

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

declare i64 @llvm.smax.i64(i64, i64)

