; Written by `make runtime` from limits.c. Do not edit. a931e8e87bd61088

%limits.struct.cpu_set_t = type { [16 x i64] }

@limits..str = private unnamed_addr constant [4 x i8] c"cpu\00", align 1
@limits..str.1 = private unnamed_addr constant [7 x i8] c"memory\00", align 1
@limits..str.2 = private unnamed_addr constant [20 x i8] c"%s/proc/self/cgroup\00", align 1
@limits..str.3 = private unnamed_addr constant [5 x i8] c",%s,\00", align 1
@limits..str.4 = private unnamed_addr constant [3 x i8] c"re\00", align 1
@limits..str.5 = private unnamed_addr constant [2 x i8] c"\0A\00", align 1
@limits..str.6 = private unnamed_addr constant [1 x i8] zeroinitializer, align 1
@limits..str.7 = private unnamed_addr constant [22 x i8] c"%s/sys/fs/cgroup/%s%s\00", align 1
@limits..str.8 = private unnamed_addr constant [8 x i8] c"cpu.max\00", align 1
@limits..str.9 = private unnamed_addr constant [17 x i8] c"cpu.cfs_quota_us\00", align 1
@limits..str.10 = private unnamed_addr constant [18 x i8] c"cpu.cfs_period_us\00", align 1
@limits..str.11 = private unnamed_addr constant [6 x i8] c"%s/%s\00", align 1
@limits..str.12 = private unnamed_addr constant [11 x i8] c"memory.max\00", align 1
@limits..str.13 = private unnamed_addr constant [22 x i8] c"memory.limit_in_bytes\00", align 1

define void @own_cpus(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = alloca ptr, align 8
  %3 = alloca [1024 x i32], align 16
  %4 = tail call i32 @getpid()
  %5 = tail call i32 @sched_getaffinity(i32 noundef %4, i64 noundef 128, ptr noundef %0)
  %6 = icmp eq i32 %5, 0
  br i1 %6, label %8, label %7

7:
  tail call void @llvm.memset.p0.i64(ptr noundef nonnull align 8 dereferenceable(128) %0, i8 -1, i64 128, i1 false)
  br label %8

8:
  store volatile ptr @omp_get_num_places, ptr %2, align 8
  %9 = load volatile ptr, ptr %2, align 8
  %10 = icmp eq ptr %9, null
  br i1 %10, label %42, label %11

11:
  %12 = load volatile ptr, ptr %2, align 8
  %13 = tail call i32 %12()
  %14 = icmp sgt i32 %13, 0
  br i1 %14, label %15, label %42

15:
  %16 = phi i32 [ %40, %39 ], [ 0, %11 ]
  %17 = call i32 @omp_get_place_num_procs(i32 noundef %16)
  %18 = icmp sgt i32 %17, 1024
  br i1 %18, label %39, label %19

19:
  call void @omp_get_place_proc_ids(i32 noundef %16, ptr noundef nonnull %3)
  %20 = icmp sgt i32 %17, 0
  br i1 %20, label %21, label %39

21:
  %22 = zext i32 %17 to i64
  br label %23

23:
  %24 = phi i64 [ 0, %21 ], [ %37, %36 ]
  %25 = getelementptr inbounds [1024 x i32], ptr %3, i64 0, i64 %24
  %26 = load i32, ptr %25, align 4
  %27 = icmp ult i32 %26, 1024
  br i1 %27, label %28, label %36

28:
  %29 = zext i32 %26 to i64
  %30 = and i64 %29, 63
  %31 = shl nuw i64 1, %30
  %32 = lshr i64 %29, 6
  %33 = getelementptr inbounds i64, ptr %0, i64 %32
  %34 = load i64, ptr %33, align 8
  %35 = or i64 %34, %31
  store i64 %35, ptr %33, align 8
  br label %36

36:
  %37 = add nuw nsw i64 %24, 1
  %38 = icmp eq i64 %37, %22
  br i1 %38, label %39, label %23

39:
  %40 = add nuw nsw i32 %16, 1
  %41 = icmp eq i32 %40, %13
  br i1 %41, label %42, label %15

42:
  ret void
}

declare i32 @sched_getaffinity(i32 noundef, i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @getpid() local_unnamed_addr

declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg)

declare extern_weak i32 @omp_get_num_places()

declare extern_weak i32 @omp_get_place_num_procs(i32 noundef) local_unnamed_addr

declare extern_weak void @omp_get_place_proc_ids(i32 noundef, ptr noundef) local_unnamed_addr

define i32 @own_cores(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = alloca %limits.struct.cpu_set_t, align 8
  call void @own_cpus(ptr noundef nonnull %2)
  %3 = call i32 @__sched_cpucount(i64 noundef 128, ptr noundef nonnull %2)
  %4 = sext i32 %3 to i64
  %5 = call fastcc i64 @limits.own_least.15(ptr noundef %0, ptr noundef nonnull @limits..str, i64 noundef %4)
  %6 = trunc i64 %5 to i32
  ret i32 %6
}

declare i32 @__sched_cpucount(i64 noundef, ptr noundef) local_unnamed_addr

define internal fastcc i64 @limits.own_cores_in(ptr noundef %0, i32 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = icmp eq i32 %1, 2
  %4 = select i1 %3, ptr @limits..str.8, ptr @limits..str.9
  %5 = tail call fastcc i64 @limits.own_number(ptr noundef %0, ptr noundef nonnull %4, i32 noundef 0)
  %6 = select i1 %3, ptr @limits..str.8, ptr @limits..str.10
  %7 = zext i1 %3 to i32
  %8 = tail call fastcc i64 @limits.own_number(ptr noundef %0, ptr noundef nonnull %6, i32 noundef %7)
  %9 = icmp eq i64 %8, 0
  br i1 %9, label %14, label %10

10:
  %11 = add i64 %5, -1
  %12 = add i64 %11, %8
  %13 = udiv i64 %12, %8
  br label %14

14:
  %15 = phi i64 [ %13, %10 ], [ 0, %2 ]
  ret i64 %15
}

define i64 @own_memory_limit(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call i64 @sysconf(i32 noundef 85)
  %3 = tail call i64 @sysconf(i32 noundef 30)
  %4 = mul i64 %3, %2
  %5 = tail call fastcc i64 @limits.own_least.14(ptr noundef %0, ptr noundef nonnull @limits..str.1, i64 noundef %4)
  ret i64 %5
}

declare i64 @sysconf(i32 noundef) local_unnamed_addr

define internal fastcc i64 @limits.own_memory_in(ptr noundef %0, i32 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = icmp eq i32 %1, 2
  %4 = select i1 %3, ptr @limits..str.12, ptr @limits..str.13
  %5 = tail call fastcc i64 @limits.own_number(ptr noundef %0, ptr noundef nonnull %4, i32 noundef 0)
  ret i64 %5
}

declare noundef i32 @snprintf(ptr noalias nocapture noundef writeonly, i64 noundef, ptr nocapture noundef readonly, ...) local_unnamed_addr

declare noalias noundef ptr @fopen(ptr nocapture noundef readonly, ptr nocapture noundef readonly) local_unnamed_addr

declare noundef ptr @fgets(ptr noundef, i32 noundef, ptr nocapture noundef) local_unnamed_addr

declare ptr @strchr(ptr noundef, i32 noundef) local_unnamed_addr

declare i64 @strcspn(ptr nocapture noundef, ptr nocapture noundef) local_unnamed_addr

declare ptr @strstr(ptr noundef, ptr nocapture noundef) local_unnamed_addr

declare ptr @strrchr(ptr noundef, i32 noundef) local_unnamed_addr

declare noundef i32 @fclose(ptr nocapture noundef) local_unnamed_addr

define internal fastcc i64 @limits.own_number(ptr noundef %0, ptr noundef %1, i32 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = alloca [2200 x i8], align 16
  %5 = alloca [64 x i8], align 16
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(64) %5, i8 0, i64 64, i1 false)
  %6 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %4, i64 noundef 2200, ptr noundef nonnull @limits..str.11, ptr noundef %0, ptr noundef %1)
  %7 = call noalias ptr @fopen(ptr noundef nonnull %4, ptr noundef nonnull @limits..str.4)
  %8 = icmp eq ptr %7, null
  br i1 %8, label %38, label %9

9:
  %10 = call ptr @fgets(ptr noundef nonnull %5, i32 noundef 64, ptr noundef nonnull %7)
  %11 = icmp eq ptr %10, null
  %12 = select i1 %11, ptr @limits..str.6, ptr %5
  %13 = call i32 @fclose(ptr noundef nonnull %7)
  %14 = icmp eq i32 %2, 0
  br i1 %14, label %20, label %15

15:
  %16 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %5, i32 noundef 32)
  %17 = icmp eq ptr %16, null
  %18 = getelementptr inbounds i8, ptr %16, i64 1
  %19 = select i1 %17, ptr @limits..str.6, ptr %18
  br label %20

20:
  %21 = phi ptr [ %19, %15 ], [ %12, %9 ]
  %22 = load i8, ptr %21, align 1
  %23 = add i8 %22, -48
  %24 = icmp ult i8 %23, 10
  br i1 %24, label %25, label %38

25:
  %26 = phi i8 [ %35, %25 ], [ %22, %20 ]
  %27 = phi i64 [ %33, %25 ], [ 0, %20 ]
  %28 = phi ptr [ %34, %25 ], [ %21, %20 ]
  %29 = zext i8 %26 to i64
  %30 = mul i64 %27, 10
  %31 = add nuw nsw i64 %29, 4294967248
  %32 = and i64 %31, 4294967295
  %33 = add i64 %32, %30
  %34 = getelementptr inbounds i8, ptr %28, i64 1
  %35 = load i8, ptr %34, align 1
  %36 = add i8 %35, -48
  %37 = icmp ult i8 %36, 10
  br i1 %37, label %25, label %38

38:
  %39 = phi i64 [ 0, %3 ], [ 0, %20 ], [ %33, %25 ]
  ret i64 %39
}

define internal fastcc i64 @limits.own_least.14(ptr noundef %0, ptr noundef %1, i64 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = alloca [1024 x i8], align 16
  %5 = alloca [2100 x i8], align 16
  %6 = alloca [32 x i8], align 16
  %7 = alloca [1030 x i8], align 16
  %8 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.2, ptr noundef %0)
  %9 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %6, i64 noundef 32, ptr noundef nonnull @limits..str.3, ptr noundef %1)
  %10 = call noalias ptr @fopen(ptr noundef nonnull %5, ptr noundef nonnull @limits..str.4)
  %11 = icmp eq ptr %10, null
  br i1 %11, label %66, label %12

12:
  %13 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %14 = icmp eq ptr %13, null
  br i1 %14, label %63, label %19

15:
  %16 = phi i64 [ %49, %41 ], [ %60, %52 ]
  %17 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %18 = icmp eq ptr %17, null
  br i1 %18, label %63, label %19

19:
  %20 = phi i64 [ %16, %15 ], [ %2, %12 ]
  br label %21

21:
  %22 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %4, i32 noundef 58)
  %23 = icmp eq ptr %22, null
  br i1 %23, label %28, label %24

24:
  %25 = getelementptr inbounds i8, ptr %22, i64 1
  %26 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %25, i32 noundef 58)
  %27 = icmp eq ptr %26, null
  br i1 %27, label %28, label %31

28:
  %29 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %30 = icmp eq ptr %29, null
  br i1 %30, label %63, label %21

31:
  %32 = getelementptr inbounds i8, ptr %26, i64 1
  store i8 0, ptr %26, align 1
  %33 = call i64 @strcspn(ptr noundef nonnull %32, ptr noundef nonnull @limits..str.5)
  %34 = getelementptr inbounds i8, ptr %32, i64 %33
  store i8 0, ptr %34, align 1
  %35 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %7, i64 noundef 1030, ptr noundef nonnull @limits..str.3, ptr noundef nonnull %25)
  %36 = load i8, ptr %25, align 1
  %37 = icmp eq i8 %36, 0
  br i1 %37, label %41, label %38

38:
  %39 = call ptr @strstr(ptr noundef nonnull dereferenceable(1) %7, ptr noundef nonnull dereferenceable(1) %6)
  %40 = icmp eq ptr %39, null
  br i1 %40, label %28, label %41

41:
  %42 = phi ptr [ %1, %38 ], [ @limits..str.6, %31 ]
  %43 = phi i32 [ 1, %38 ], [ 2, %31 ]
  %44 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.7, ptr noundef %0, ptr noundef %42, ptr noundef nonnull %32)
  %45 = call fastcc i64 @limits.own_memory_in(ptr noundef nonnull %5, i32 noundef %43)
  %46 = icmp ne i64 %45, 0
  %47 = icmp ult i64 %45, %20
  %48 = select i1 %46, i1 %47, i1 false
  %49 = select i1 %48, i64 %45, i64 %20
  %50 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  %51 = icmp eq ptr %50, null
  br i1 %51, label %15, label %52

52:
  %53 = phi i64 [ %60, %52 ], [ %49, %41 ]
  %54 = call ptr @strrchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  store i8 0, ptr %54, align 1
  %55 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.7, ptr noundef %0, ptr noundef %42, ptr noundef nonnull %32)
  %56 = call fastcc i64 @limits.own_memory_in(ptr noundef nonnull %5, i32 noundef %43)
  %57 = icmp ne i64 %56, 0
  %58 = icmp ult i64 %56, %53
  %59 = select i1 %57, i1 %58, i1 false
  %60 = select i1 %59, i64 %56, i64 %53
  %61 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  %62 = icmp eq ptr %61, null
  br i1 %62, label %15, label %52

63:
  %64 = phi i64 [ %2, %12 ], [ %20, %28 ], [ %16, %15 ]
  %65 = call i32 @fclose(ptr noundef nonnull %10)
  br label %66

66:
  %67 = phi i64 [ %64, %63 ], [ %2, %3 ]
  ret i64 %67
}

define internal fastcc i64 @limits.own_least.15(ptr noundef %0, ptr noundef %1, i64 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = alloca [1024 x i8], align 16
  %5 = alloca [2100 x i8], align 16
  %6 = alloca [32 x i8], align 16
  %7 = alloca [1030 x i8], align 16
  %8 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.2, ptr noundef %0)
  %9 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %6, i64 noundef 32, ptr noundef nonnull @limits..str.3, ptr noundef %1)
  %10 = call noalias ptr @fopen(ptr noundef nonnull %5, ptr noundef nonnull @limits..str.4)
  %11 = icmp eq ptr %10, null
  br i1 %11, label %66, label %12

12:
  %13 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %14 = icmp eq ptr %13, null
  br i1 %14, label %63, label %19

15:
  %16 = phi i64 [ %49, %41 ], [ %60, %52 ]
  %17 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %18 = icmp eq ptr %17, null
  br i1 %18, label %63, label %19

19:
  %20 = phi i64 [ %16, %15 ], [ %2, %12 ]
  br label %21

21:
  %22 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %4, i32 noundef 58)
  %23 = icmp eq ptr %22, null
  br i1 %23, label %28, label %24

24:
  %25 = getelementptr inbounds i8, ptr %22, i64 1
  %26 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %25, i32 noundef 58)
  %27 = icmp eq ptr %26, null
  br i1 %27, label %28, label %31

28:
  %29 = call ptr @fgets(ptr noundef nonnull %4, i32 noundef 1024, ptr noundef nonnull %10)
  %30 = icmp eq ptr %29, null
  br i1 %30, label %63, label %21

31:
  %32 = getelementptr inbounds i8, ptr %26, i64 1
  store i8 0, ptr %26, align 1
  %33 = call i64 @strcspn(ptr noundef nonnull %32, ptr noundef nonnull @limits..str.5)
  %34 = getelementptr inbounds i8, ptr %32, i64 %33
  store i8 0, ptr %34, align 1
  %35 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %7, i64 noundef 1030, ptr noundef nonnull @limits..str.3, ptr noundef nonnull %25)
  %36 = load i8, ptr %25, align 1
  %37 = icmp eq i8 %36, 0
  br i1 %37, label %41, label %38

38:
  %39 = call ptr @strstr(ptr noundef nonnull dereferenceable(1) %7, ptr noundef nonnull dereferenceable(1) %6)
  %40 = icmp eq ptr %39, null
  br i1 %40, label %28, label %41

41:
  %42 = phi ptr [ %1, %38 ], [ @limits..str.6, %31 ]
  %43 = phi i32 [ 1, %38 ], [ 2, %31 ]
  %44 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.7, ptr noundef %0, ptr noundef %42, ptr noundef nonnull %32)
  %45 = call fastcc i64 @limits.own_cores_in(ptr noundef nonnull %5, i32 noundef %43)
  %46 = icmp ne i64 %45, 0
  %47 = icmp ult i64 %45, %20
  %48 = select i1 %46, i1 %47, i1 false
  %49 = select i1 %48, i64 %45, i64 %20
  %50 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  %51 = icmp eq ptr %50, null
  br i1 %51, label %15, label %52

52:
  %53 = phi i64 [ %60, %52 ], [ %49, %41 ]
  %54 = call ptr @strrchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  store i8 0, ptr %54, align 1
  %55 = call i32 (ptr, i64, ptr, ...) @snprintf(ptr noundef nonnull dereferenceable(1) %5, i64 noundef 2100, ptr noundef nonnull @limits..str.7, ptr noundef %0, ptr noundef %42, ptr noundef nonnull %32)
  %56 = call fastcc i64 @limits.own_cores_in(ptr noundef nonnull %5, i32 noundef %43)
  %57 = icmp ne i64 %56, 0
  %58 = icmp ult i64 %56, %53
  %59 = select i1 %57, i1 %58, i1 false
  %60 = select i1 %59, i64 %56, i64 %53
  %61 = call ptr @strchr(ptr noundef nonnull dereferenceable(1) %32, i32 noundef 47)
  %62 = icmp eq ptr %61, null
  br i1 %62, label %15, label %52

63:
  %64 = phi i64 [ %2, %12 ], [ %20, %28 ], [ %16, %15 ]
  %65 = call i32 @fclose(ptr noundef nonnull %10)
  br label %66

66:
  %67 = phi i64 [ %64, %63 ], [ %2, %3 ]
  ret i64 %67
}

