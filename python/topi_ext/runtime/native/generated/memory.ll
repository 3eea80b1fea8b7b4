; Written by `make runtime` from memory.c. Do not edit. b0a0e256b33b7114

%memory.struct.own_heap = type { ptr, [65 x ptr], i64 }
%memory.struct.own_block = type { ptr, i64, i32, i32 }
%memory.struct.own_error = type { i32, [1020 x i8] }

@memory..str = private unnamed_addr constant [45 x i8] c"cannot allocate %llu bytes of scratch memory\00", align 1
@memory..str.1 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1

define ptr @own_take(ptr noundef %0, i64 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = tail call fastcc i32 @memory.own_size_class(i64 noundef %1)
  %4 = icmp slt i32 %3, 65
  br i1 %4, label %5, label %53

5:
  %6 = add nsw i32 %3, 2
  %7 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %8 = sext i32 %3 to i64
  %9 = sext i32 %6 to i64
  br label %10

10:
  %11 = phi i64 [ %8, %5 ], [ %40, %37 ]
  %12 = phi ptr [ null, %5 ], [ %38, %37 ]
  %13 = getelementptr inbounds ptr, ptr %7, i64 %11
  %14 = load ptr, ptr %13, align 8
  %15 = icmp eq ptr %14, null
  br i1 %15, label %37, label %16

16:
  %17 = phi ptr [ %35, %32 ], [ %14, %10 ]
  %18 = phi ptr [ %17, %32 ], [ %13, %10 ]
  %19 = phi ptr [ %34, %32 ], [ null, %10 ]
  %20 = phi ptr [ %33, %32 ], [ %12, %10 ]
  %21 = getelementptr inbounds %memory.struct.own_block, ptr %17, i64 0, i32 1
  %22 = load i64, ptr %21, align 8
  %23 = icmp ult i64 %22, %1
  br i1 %23, label %32, label %24

24:
  %25 = icmp eq ptr %19, null
  br i1 %25, label %31, label %26

26:
  %27 = load ptr, ptr %19, align 8
  %28 = getelementptr inbounds %memory.struct.own_block, ptr %27, i64 0, i32 1
  %29 = load i64, ptr %28, align 8
  %30 = icmp ult i64 %22, %29
  br i1 %30, label %31, label %32

31:
  br label %32

32:
  %33 = phi ptr [ %20, %31 ], [ %20, %26 ], [ %18, %16 ]
  %34 = phi ptr [ %18, %31 ], [ %19, %26 ], [ %19, %16 ]
  %35 = load ptr, ptr %17, align 8
  %36 = icmp eq ptr %35, null
  br i1 %36, label %37, label %16

37:
  %38 = phi ptr [ %12, %10 ], [ %33, %32 ]
  %39 = phi ptr [ null, %10 ], [ %34, %32 ]
  %40 = add nsw i64 %11, 1
  %41 = icmp slt i64 %11, %9
  %42 = icmp slt i64 %11, 64
  %43 = and i1 %41, %42
  %44 = icmp eq ptr %39, null
  %45 = select i1 %43, i1 %44, i1 false
  br i1 %45, label %10, label %46

46:
  %47 = icmp ne ptr %38, null
  %48 = select i1 %44, i1 %47, i1 false
  br i1 %48, label %49, label %50

49:
  tail call fastcc void @memory.own_discard(ptr noundef %0, ptr noundef nonnull %38, i32 noundef 1)
  br label %53

50:
  br i1 %44, label %53, label %51

51:
  %52 = tail call fastcc ptr @memory.own_unlink(ptr noundef nonnull %39)
  br label %55

53:
  %54 = tail call fastcc ptr @memory.own_new_block(ptr noundef %0, i64 noundef %1)
  br label %55

55:
  %56 = phi ptr [ %52, %51 ], [ %54, %53 ]
  %57 = icmp eq ptr %56, null
  br i1 %57, label %58, label %63

58:
  %59 = tail call fastcc ptr @memory.own_error()
  %60 = getelementptr inbounds %memory.struct.own_error, ptr %59, i64 0, i32 1
  %61 = tail call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %60, i64 noundef 1020, ptr noundef nonnull @memory..str, i64 noundef %1)
  %62 = tail call fastcc ptr @memory.own_error()
  store i32 2, ptr %62, align 4
  br label %67

63:
  %64 = getelementptr inbounds %memory.struct.own_block, ptr %56, i64 0, i32 2
  store i32 1, ptr %64, align 8
  %65 = getelementptr inbounds %memory.struct.own_block, ptr %56, i64 0, i32 3
  store i32 0, ptr %65, align 4
  tail call fastcc void @memory.own_push(ptr noundef %0, ptr noundef nonnull %56)
  %66 = getelementptr inbounds i8, ptr %56, i64 64
  br label %67

67:
  %68 = phi ptr [ %66, %63 ], [ null, %58 ]
  ret ptr %68
}

define internal fastcc i32 @memory.own_size_class(i64 noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = icmp eq i64 %0, 0
  %3 = tail call i64 @llvm.ctlz.i64(i64 %0, i1 true)
  %4 = trunc i64 %3 to i32
  %5 = sub nuw nsw i32 64, %4
  %6 = select i1 %2, i32 0, i32 %5
  ret i32 %6
}

define internal fastcc void @memory.own_discard(ptr nocapture noundef %0, ptr nocapture noundef %1, i32 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = tail call fastcc ptr @memory.own_unlink(ptr noundef %1)
  %5 = ptrtoint ptr %4 to i64
  %6 = and i64 %5, -65536
  %7 = add i64 %6, 65536
  %8 = getelementptr inbounds %memory.struct.own_block, ptr %4, i64 0, i32 1
  %9 = load i64, ptr %8, align 8
  %10 = add i64 %9, %5
  %11 = and i64 %10, -65536
  %12 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 2
  %13 = load i64, ptr %12, align 8
  %14 = sub i64 %13, %9
  store i64 %14, ptr %12, align 8
  %15 = icmp ne i32 %2, 0
  %16 = icmp ugt i64 %11, %7
  %17 = select i1 %15, i1 %16, i1 false
  br i1 %17, label %18, label %22

18:
  %19 = inttoptr i64 %7 to ptr
  %20 = sub i64 %11, %7
  %21 = tail call i32 @madvise(ptr noundef %19, i64 noundef %20, i32 noundef 4)
  br label %22

22:
  tail call void @free(ptr noundef nonnull %4)
  ret void
}

define internal fastcc ptr @memory.own_unlink(ptr nocapture noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = load ptr, ptr %0, align 8
  %3 = load ptr, ptr %2, align 8
  store ptr %3, ptr %0, align 8
  ret ptr %2
}

define internal fastcc ptr @memory.own_new_block(ptr nocapture noundef %0, i64 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = alloca ptr, align 8
  %4 = icmp ult i64 %1, 16777216
  br i1 %4, label %7, label %5

5:
  %6 = tail call i64 @own_memory_limit(ptr noundef nonnull @memory..str.1)
  br label %7

7:
  %8 = phi i64 [ %6, %5 ], [ -1, %2 ]
  %9 = icmp ult i64 %8, %1
  %10 = icmp ugt i64 %1, 4611686018427387903
  %11 = or i1 %10, %9
  br i1 %11, label %42, label %12

12:
  store ptr null, ptr %3, align 8
  %13 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 2
  %14 = add nuw nsw i64 %1, 64
  %15 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  br label %16

16:
  %17 = phi i32 [ 64, %12 ], [ %26, %34 ]
  %18 = load i64, ptr %13, align 8
  %19 = add i64 %18, %1
  %20 = icmp ugt i64 %19, %8
  br i1 %20, label %24, label %21

21:
  %22 = call i32 @posix_memalign(ptr noundef nonnull %3, i64 noundef 64, i64 noundef %14)
  %23 = icmp eq i32 %22, 0
  br i1 %23, label %37, label %24

24:
  br label %25

25:
  %26 = phi i32 [ %32, %31 ], [ %17, %24 ]
  %27 = zext i32 %26 to i64
  %28 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1, i64 %27
  %29 = load ptr, ptr %28, align 8
  %30 = icmp eq ptr %29, null
  br i1 %30, label %31, label %34

31:
  %32 = add nsw i32 %26, -1
  %33 = icmp sgt i32 %26, 0
  br i1 %33, label %25, label %42

34:
  %35 = zext i32 %26 to i64
  %36 = getelementptr inbounds ptr, ptr %15, i64 %35
  call fastcc void @memory.own_discard(ptr noundef nonnull %0, ptr noundef nonnull %36, i32 noundef 1)
  br label %16

37:
  %38 = load i64, ptr %13, align 8
  %39 = add i64 %38, %1
  store i64 %39, ptr %13, align 8
  %40 = load ptr, ptr %3, align 8
  %41 = getelementptr inbounds %memory.struct.own_block, ptr %40, i64 0, i32 1
  store i64 %1, ptr %41, align 8
  br label %42

42:
  %43 = phi ptr [ %40, %37 ], [ null, %7 ], [ null, %31 ]
  ret ptr %43
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

define internal fastcc ptr @memory.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

define internal fastcc void @memory.own_push(ptr nocapture noundef %0, ptr noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = load ptr, ptr %0, align 8
  store ptr %3, ptr %1, align 8
  store ptr %1, ptr %0, align 8
  ret void
}

define i32 @own_holds(ptr nocapture noundef readonly %0, ptr noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = ptrtoint ptr %1 to i64
  br label %4

4:
  %5 = phi ptr [ %0, %2 ], [ %6, %8 ]
  %6 = load ptr, ptr %5, align 8
  %7 = icmp eq ptr %6, null
  br i1 %7, label %15, label %8

8:
  %9 = ptrtoint ptr %6 to i64
  %10 = sub i64 %3, %9
  %11 = getelementptr inbounds %memory.struct.own_block, ptr %6, i64 0, i32 1
  %12 = load i64, ptr %11, align 8
  %13 = add i64 %12, 64
  %14 = icmp ult i64 %10, %13
  br i1 %14, label %15, label %4

15:
  %16 = phi i32 [ 1, %8 ], [ 0, %4 ]
  ret i32 %16
}

define void @own_retain(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call fastcc ptr @memory.own_block_of(ptr noundef %0)
  %3 = getelementptr inbounds %memory.struct.own_block, ptr %2, i64 0, i32 2
  %4 = load i32, ptr %3, align 8
  %5 = add nsw i32 %4, 1
  store i32 %5, ptr %3, align 8
  ret void
}

define internal fastcc nonnull ptr @memory.own_block_of(ptr noundef readnone %0) unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds i8, ptr %0, i64 -64
  ret ptr %2
}

define void @own_release(ptr nocapture noundef %0, ptr noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = tail call fastcc ptr @memory.own_block_of(ptr noundef %1)
  %4 = getelementptr inbounds %memory.struct.own_block, ptr %3, i64 0, i32 2
  %5 = load i32, ptr %4, align 8
  %6 = add nsw i32 %5, -1
  store i32 %6, ptr %4, align 8
  %7 = icmp eq i32 %6, 0
  br i1 %7, label %8, label %13

8:
  %9 = phi ptr [ %10, %8 ], [ %0, %2 ]
  %10 = load ptr, ptr %9, align 8
  %11 = icmp eq ptr %10, %3
  br i1 %11, label %12, label %8

12:
  tail call fastcc void @memory.own_make_spare(ptr noundef %0, ptr noundef nonnull %9)
  br label %13

13:
  ret void
}

define internal fastcc void @memory.own_make_spare(ptr nocapture noundef %0, ptr nocapture noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = tail call fastcc ptr @memory.own_unlink(ptr noundef %1)
  %4 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  %5 = getelementptr inbounds %memory.struct.own_block, ptr %3, i64 0, i32 1
  %6 = load i64, ptr %5, align 8
  %7 = tail call fastcc i32 @memory.own_size_class(i64 noundef %6)
  %8 = sext i32 %7 to i64
  %9 = getelementptr inbounds ptr, ptr %4, i64 %8
  tail call fastcc void @memory.own_push(ptr noundef nonnull %9, ptr noundef %3)
  ret void
}

define void @own_release_all(ptr nocapture noundef %0, i32 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  %3 = icmp eq i32 %1, 0
  br i1 %3, label %4, label %8

4:
  %5 = phi ptr [ %0, %2 ], [ %12, %8 ]
  %6 = load ptr, ptr %5, align 8
  %7 = icmp eq ptr %6, null
  br i1 %7, label %17, label %14

8:
  %9 = phi ptr [ %12, %8 ], [ %0, %2 ]
  %10 = phi i32 [ %11, %8 ], [ %1, %2 ]
  %11 = add nsw i32 %10, -1
  %12 = load ptr, ptr %9, align 8
  %13 = icmp eq i32 %11, 0
  br i1 %13, label %4, label %8

14:
  tail call fastcc void @memory.own_make_spare(ptr noundef %0, ptr noundef nonnull %5)
  %15 = load ptr, ptr %5, align 8
  %16 = icmp eq ptr %15, null
  br i1 %16, label %17, label %14

17:
  ret void
}

define void @own_trim(ptr nocapture noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  br label %3

3:
  %4 = phi i64 [ 0, %1 ], [ %21, %20 ]
  %5 = getelementptr inbounds ptr, ptr %2, i64 %4
  %6 = load ptr, ptr %5, align 8
  %7 = icmp eq ptr %6, null
  br i1 %7, label %20, label %8

8:
  %9 = phi ptr [ %18, %16 ], [ %6, %3 ]
  %10 = phi ptr [ %17, %16 ], [ %5, %3 ]
  %11 = getelementptr inbounds %memory.struct.own_block, ptr %9, i64 0, i32 3
  %12 = load i32, ptr %11, align 4
  %13 = add nsw i32 %12, 1
  store i32 %13, ptr %11, align 4
  %14 = icmp sgt i32 %12, 7
  br i1 %14, label %15, label %16

15:
  tail call fastcc void @memory.own_discard(ptr noundef %0, ptr noundef nonnull %10, i32 noundef 1)
  br label %16

16:
  %17 = phi ptr [ %10, %15 ], [ %9, %8 ]
  %18 = load ptr, ptr %17, align 8
  %19 = icmp eq ptr %18, null
  br i1 %19, label %20, label %8

20:
  %21 = add nuw nsw i64 %4, 1
  %22 = icmp eq i64 %21, 65
  br i1 %22, label %23, label %3

23:
  ret void
}

define void @own_clear(ptr nocapture noundef %0, i32 noundef %1) local_unnamed_addr nounwind uwtable "plain" {
  tail call void @own_release_all(ptr noundef %0, i32 noundef 0)
  %3 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1
  br label %4

4:
  %5 = phi i64 [ 0, %2 ], [ %15, %14 ]
  %6 = getelementptr inbounds %memory.struct.own_heap, ptr %0, i64 0, i32 1, i64 %5
  %7 = load ptr, ptr %6, align 8
  %8 = icmp eq ptr %7, null
  br i1 %8, label %14, label %9

9:
  %10 = getelementptr inbounds ptr, ptr %3, i64 %5
  br label %11

11:
  tail call fastcc void @memory.own_discard(ptr noundef nonnull %0, ptr noundef nonnull %10, i32 noundef %1)
  %12 = load ptr, ptr %6, align 8
  %13 = icmp eq ptr %12, null
  br i1 %13, label %14, label %11

14:
  %15 = add nuw nsw i64 %5, 1
  %16 = icmp eq i64 %15, 65
  br i1 %16, label %17, label %4

17:
  ret void
}

declare i64 @llvm.ctlz.i64(i64, i1 immarg)

declare i32 @madvise(ptr noundef, i64 noundef, i32 noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef) local_unnamed_addr

declare i64 @own_memory_limit(ptr noundef) local_unnamed_addr

declare i32 @posix_memalign(ptr noundef, i64 noundef, i64 noundef) local_unnamed_addr

declare ptr @own_thread() local_unnamed_addr

