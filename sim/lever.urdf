<?xml version="1.0"?>
<!-- 80 g on a light 10 cm arm, hanging straight down at 0 degrees. -->
<robot name="lever">
  <material name="case"><color rgba="0.2 0.2 0.22 1"/></material>
  <material name="printed"><color rgba="0.95 0.55 0.15 1"/></material>

  <link name="servo">
    <visual>
      <origin xyz="0 0.016 0.008"/>
      <geometry><box size="0.020 0.026 0.034"/></geometry>
      <material name="case"/>
    </visual>
  </link>

  <joint name="elbow" type="continuous">
    <parent link="servo"/>
    <child link="lever"/>
    <origin xyz="0 0 0"/>
    <axis xyz="0 -1 0"/>
  </joint>

  <link name="lever">
    <inertial>
      <origin xyz="0 0 -0.1"/>
      <mass value="0.08"/>
      <inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.05"/>
      <geometry><box size="0.01 0.004 0.1"/></geometry>
      <material name="printed"/>
    </visual>
    <visual>
      <origin xyz="0 0 -0.1"/>
      <geometry><sphere radius="0.013"/></geometry>
      <material name="printed"/>
    </visual>
  </link>
</robot>
