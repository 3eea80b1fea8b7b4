; Written by `make runtime` from errors.c. Do not edit. 64bbe1c74e2bcd3d

%errors.struct.own_error = type { i32, [1020 x i8] }

@errors..str = private unnamed_addr constant [13 x i8] c"RuntimeError\00", align 1

define void @own_raise_parts(ptr nocapture noundef readonly %0, ptr nocapture noundef readonly %1, i32 noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = tail call fastcc ptr @errors.own_error()
  %5 = tail call i32 @strcmp(ptr noundef nonnull dereferenceable(1) %0, ptr noundef nonnull dereferenceable(13) @errors..str)
  %6 = icmp eq i32 %5, 0
  %7 = select i1 %6, i32 3, i32 1
  store i32 %7, ptr %4, align 4
  %8 = getelementptr inbounds %errors.struct.own_error, ptr %4, i64 0, i32 1
  store i8 0, ptr %8, align 4
  %9 = icmp sgt i32 %2, 0
  br i1 %9, label %10, label %21

10:
  %11 = zext i32 %2 to i64
  br label %12

12:
  %13 = phi i64 [ 0, %10 ], [ %19, %12 ]
  %14 = getelementptr inbounds ptr, ptr %1, i64 %13
  %15 = load ptr, ptr %14, align 8
  %16 = tail call i64 @strlen(ptr noundef nonnull dereferenceable(1) %8)
  %17 = sub i64 1019, %16
  %18 = tail call ptr @strncat(ptr noundef nonnull dereferenceable(1) %8, ptr noundef %15, i64 noundef %17)
  %19 = add nuw nsw i64 %13, 1
  %20 = icmp eq i64 %19, %11
  br i1 %20, label %21, label %12

21:
  ret void
}

define internal fastcc ptr @errors.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

declare i32 @strcmp(ptr nocapture noundef, ptr nocapture noundef) local_unnamed_addr

declare ptr @strncat(ptr noalias noundef returned, ptr noalias nocapture noundef readonly, i64 noundef) local_unnamed_addr

declare i64 @strlen(ptr nocapture noundef) local_unnamed_addr

define i32 @own_raise(ptr nocapture noundef readonly %0, ptr noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = alloca ptr, align 8
  store ptr %1, ptr %3, align 8
  call void @own_raise_parts(ptr noundef %0, ptr noundef nonnull %3, i32 noundef 1)
  ret i32 0
}

declare ptr @own_thread() local_unnamed_addr

